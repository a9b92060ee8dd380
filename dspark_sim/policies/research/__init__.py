"""Lossless policies that go past DSpark's scheduler, written against the public protocol."""

from dspark_sim.policies.research.learned_costs import LearnedCosts
from dspark_sim.policies.research.long_run import LongRun
from dspark_sim.policies.research.speed_floor import SpeedFloor

__all__ = ["LearnedCosts", "LongRun", "SpeedFloor"]
