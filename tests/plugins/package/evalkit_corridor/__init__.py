"""A plugin with one of everything."""

from pathlib import Path

import evalkit
from evalkit_corridor import delay, linear, simulator

evalkit.register_format("linear", matches=linear.matches, load=linear.load, side_files=linear.side_files)
evalkit.register_backend("corridor", simulator.Corridors)
evalkit.register_evaluator("delay", delay.measure, settings=delay.DelaySettings, view=delay.view)
evalkit.register_presets(Path(__file__).with_name("presets"))
