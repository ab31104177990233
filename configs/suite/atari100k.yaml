# The 26 games of Atari 100k, human-normalised (atari extra)
name: atari100k
version: "1"
source: >-
  Low is a random agent and high a professional human tester, from DQN Zoo's atari_data.py (commit 359945d).
protocol: {env: atari_noops, episodes: 100}
tasks:
  - {name: Alien, id: AlienNoFrameskip-v4, low: 227.8, high: 7127.7}
  - {name: Amidar, id: AmidarNoFrameskip-v4, low: 5.8, high: 1719.5}
  - {name: Assault, id: AssaultNoFrameskip-v4, low: 222.4, high: 742.0}
  - {name: Asterix, id: AsterixNoFrameskip-v4, low: 210.0, high: 8503.3}
  - {name: BankHeist, id: BankHeistNoFrameskip-v4, low: 14.2, high: 753.1}
  - {name: BattleZone, id: BattleZoneNoFrameskip-v4, low: 2360.0, high: 37187.5}
  - {name: Boxing, id: BoxingNoFrameskip-v4, low: 0.1, high: 12.1}
  - {name: Breakout, id: BreakoutNoFrameskip-v4, low: 1.7, high: 30.5}
  - {name: ChopperCommand, id: ChopperCommandNoFrameskip-v4, low: 811.0, high: 7387.8}
  - {name: CrazyClimber, id: CrazyClimberNoFrameskip-v4, low: 10780.5, high: 35829.4}
  - {name: DemonAttack, id: DemonAttackNoFrameskip-v4, low: 152.1, high: 1971.0}
  - {name: Freeway, id: FreewayNoFrameskip-v4, low: 0.0, high: 29.6}
  - {name: Frostbite, id: FrostbiteNoFrameskip-v4, low: 65.2, high: 4334.7}
  - {name: Gopher, id: GopherNoFrameskip-v4, low: 257.6, high: 2412.5}
  - {name: Hero, id: HeroNoFrameskip-v4, low: 1027.0, high: 30826.4}
  - {name: Jamesbond, id: JamesbondNoFrameskip-v4, low: 29.0, high: 302.8}
  - {name: Kangaroo, id: KangarooNoFrameskip-v4, low: 52.0, high: 3035.0}
  - {name: Krull, id: KrullNoFrameskip-v4, low: 1598.0, high: 2665.5}
  - {name: KungFuMaster, id: KungFuMasterNoFrameskip-v4, low: 258.5, high: 22736.3}
  - {name: MsPacman, id: MsPacmanNoFrameskip-v4, low: 307.3, high: 6951.6}
  - {name: Pong, id: PongNoFrameskip-v4, low: -20.7, high: 14.6}
  - {name: PrivateEye, id: PrivateEyeNoFrameskip-v4, low: 24.9, high: 69571.3}
  - {name: Qbert, id: QbertNoFrameskip-v4, low: 163.9, high: 13455.0}
  - {name: RoadRunner, id: RoadRunnerNoFrameskip-v4, low: 11.5, high: 7845.0}
  - {name: Seaquest, id: SeaquestNoFrameskip-v4, low: 68.4, high: 42054.7}
  - {name: UpNDown, id: UpNDownNoFrameskip-v4, low: 533.4, high: 11693.2}
