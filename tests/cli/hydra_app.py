"""A real Hydra application, which prints what it composes."""

import json

import hydra
from omegaconf import OmegaConf


@hydra.main(version_base="1.3", config_path=None, config_name="config")
def main(config):
    print(json.dumps(OmegaConf.to_container(config, resolve=True)))


if __name__ == "__main__":
    main()
