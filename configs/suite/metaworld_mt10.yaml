# Meta-World's ten multi-task tasks, by success on 50 goals each (metaworld extra)
name: metaworld_mt10
version: "1"
source: The tasks and goals are those of metaworld.MT10(seed=42).
rank_by: success
protocol:
  low: 0
  high: 1
  # One for each goal.
  episodes: 50
  kwargs: {benchmark: MT10, goal_seed: 42, one_hot: true, terminate_on_success: true}
  success_rule: any
  instances: reused
tasks:
  - {name: reach-v3, env: metaworld/reach-v3}
  - {name: push-v3, env: metaworld/push-v3}
  - {name: pick-place-v3, env: metaworld/pick-place-v3}
  - {name: door-open-v3, env: metaworld/door-open-v3}
  - {name: drawer-open-v3, env: metaworld/drawer-open-v3}
  - {name: drawer-close-v3, env: metaworld/drawer-close-v3}
  - {name: button-press-topdown-v3, env: metaworld/button-press-topdown-v3}
  - {name: peg-insert-side-v3, env: metaworld/peg-insert-side-v3}
  - {name: window-open-v3, env: metaworld/window-open-v3}
  - {name: window-close-v3, env: metaworld/window-close-v3}
