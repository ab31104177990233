# The 57 Atari games, human-normalised (atari extra)
name: atari57
version: "1"
source: >-
  Low is a random agent and high a professional human tester, from DQN Zoo's atari_data.py (commit 359945d).
protocol: {env: atari_noops, episodes: 30}
tasks:
  - {name: Alien, id: AlienNoFrameskip-v4, low: 227.8, high: 7127.7}
  - {name: Amidar, id: AmidarNoFrameskip-v4, low: 5.8, high: 1719.5}
  - {name: Assault, id: AssaultNoFrameskip-v4, low: 222.4, high: 742.0}
  - {name: Asterix, id: AsterixNoFrameskip-v4, low: 210.0, high: 8503.3}
  - {name: Asteroids, id: AsteroidsNoFrameskip-v4, low: 719.1, high: 47388.7}
  - {name: Atlantis, id: AtlantisNoFrameskip-v4, low: 12850.0, high: 29028.1}
  - {name: BankHeist, id: BankHeistNoFrameskip-v4, low: 14.2, high: 753.1}
  - {name: BattleZone, id: BattleZoneNoFrameskip-v4, low: 2360.0, high: 37187.5}
  - {name: BeamRider, id: BeamRiderNoFrameskip-v4, low: 363.9, high: 16926.5}
  - {name: Berzerk, id: BerzerkNoFrameskip-v4, low: 123.7, high: 2630.4}
  - {name: Bowling, id: BowlingNoFrameskip-v4, low: 23.1, high: 160.7}
  - {name: Boxing, id: BoxingNoFrameskip-v4, low: 0.1, high: 12.1}
  - {name: Breakout, id: BreakoutNoFrameskip-v4, low: 1.7, high: 30.5}
  - {name: Centipede, id: CentipedeNoFrameskip-v4, low: 2090.9, high: 12017.0}
  - {name: ChopperCommand, id: ChopperCommandNoFrameskip-v4, low: 811.0, high: 7387.8}
  - {name: CrazyClimber, id: CrazyClimberNoFrameskip-v4, low: 10780.5, high: 35829.4}
  - {name: Defender, id: DefenderNoFrameskip-v4, low: 2874.5, high: 18688.9}
  - {name: DemonAttack, id: DemonAttackNoFrameskip-v4, low: 152.1, high: 1971.0}
  - {name: DoubleDunk, id: DoubleDunkNoFrameskip-v4, low: -18.6, high: -16.4}
  - {name: Enduro, id: EnduroNoFrameskip-v4, low: 0.0, high: 860.5}
  - {name: FishingDerby, id: FishingDerbyNoFrameskip-v4, low: -91.7, high: -38.7}
  - {name: Freeway, id: FreewayNoFrameskip-v4, low: 0.0, high: 29.6}
  - {name: Frostbite, id: FrostbiteNoFrameskip-v4, low: 65.2, high: 4334.7}
  - {name: Gopher, id: GopherNoFrameskip-v4, low: 257.6, high: 2412.5}
  - {name: Gravitar, id: GravitarNoFrameskip-v4, low: 173.0, high: 3351.4}
  - {name: Hero, id: HeroNoFrameskip-v4, low: 1027.0, high: 30826.4}
  - {name: IceHockey, id: IceHockeyNoFrameskip-v4, low: -11.2, high: 0.9}
  - {name: Jamesbond, id: JamesbondNoFrameskip-v4, low: 29.0, high: 302.8}
  - {name: Kangaroo, id: KangarooNoFrameskip-v4, low: 52.0, high: 3035.0}
  - {name: Krull, id: KrullNoFrameskip-v4, low: 1598.0, high: 2665.5}
  - {name: KungFuMaster, id: KungFuMasterNoFrameskip-v4, low: 258.5, high: 22736.3}
  - {name: MontezumaRevenge, id: MontezumaRevengeNoFrameskip-v4, low: 0.0, high: 4753.3}
  - {name: MsPacman, id: MsPacmanNoFrameskip-v4, low: 307.3, high: 6951.6}
  - {name: NameThisGame, id: NameThisGameNoFrameskip-v4, low: 2292.3, high: 8049.0}
  - {name: Phoenix, id: PhoenixNoFrameskip-v4, low: 761.4, high: 7242.6}
  - {name: Pitfall, id: PitfallNoFrameskip-v4, low: -229.4, high: 6463.7}
  - {name: Pong, id: PongNoFrameskip-v4, low: -20.7, high: 14.6}
  - {name: PrivateEye, id: PrivateEyeNoFrameskip-v4, low: 24.9, high: 69571.3}
  - {name: Qbert, id: QbertNoFrameskip-v4, low: 163.9, high: 13455.0}
  - {name: Riverraid, id: RiverraidNoFrameskip-v4, low: 1338.5, high: 17118.0}
  - {name: RoadRunner, id: RoadRunnerNoFrameskip-v4, low: 11.5, high: 7845.0}
  - {name: Robotank, id: RobotankNoFrameskip-v4, low: 2.2, high: 11.9}
  - {name: Seaquest, id: SeaquestNoFrameskip-v4, low: 68.4, high: 42054.7}
  - {name: Skiing, id: SkiingNoFrameskip-v4, low: -17098.1, high: -4336.9}
  - {name: Solaris, id: SolarisNoFrameskip-v4, low: 1236.3, high: 12326.7}
  - {name: SpaceInvaders, id: SpaceInvadersNoFrameskip-v4, low: 148.0, high: 1668.7}
  - {name: StarGunner, id: StarGunnerNoFrameskip-v4, low: 664.0, high: 10250.0}
  - {name: Surround, id: ALE/Surround-v5, low: -10.0, high: 6.5}
  - {name: Tennis, id: TennisNoFrameskip-v4, low: -23.8, high: -8.3}
  - {name: TimePilot, id: TimePilotNoFrameskip-v4, low: 3568.0, high: 5229.2}
  - {name: Tutankham, id: TutankhamNoFrameskip-v4, low: 11.4, high: 167.6}
  - {name: UpNDown, id: UpNDownNoFrameskip-v4, low: 533.4, high: 11693.2}
  - {name: Venture, id: VentureNoFrameskip-v4, low: 0.0, high: 1187.5}
  - {name: VideoPinball, id: VideoPinballNoFrameskip-v4, low: 16256.9, high: 17667.9}
  - {name: WizardOfWor, id: WizardOfWorNoFrameskip-v4, low: 563.5, high: 4756.5}
  - {name: YarsRevenge, id: YarsRevengeNoFrameskip-v4, low: 3092.9, high: 54576.9}
  - {name: Zaxxon, id: ZaxxonNoFrameskip-v4, low: 32.5, high: 9173.3}
