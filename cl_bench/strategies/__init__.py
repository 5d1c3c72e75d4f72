"""Continual-learning methods: one file each, on the hooks of `Strategy`."""

from cl_bench.strategies.agem import AGEM
from cl_bench.strategies.base import Phase, Step, Strategy, Task
from cl_bench.strategies.baselines import Cumulative, Joint, Naive
from cl_bench.strategies.bic import BiC
from cl_bench.strategies.der import DER, DERPP
from cl_bench.strategies.er_ace import ERACE
from cl_bench.strategies.ewc import EWC
from cl_bench.strategies.frozen import Frozen
from cl_bench.strategies.gdumb import GDumb
from cl_bench.strategies.gem import GEM
from cl_bench.strategies.generative_replay import GenerativeReplay
from cl_bench.strategies.gpm import GPM
from cl_bench.strategies.group_dro import GroupDRO
from cl_bench.strategies.group_reweight import GroupReweight
from cl_bench.strategies.icarl import ICaRL
from cl_bench.strategies.l2 import L2
from cl_bench.strategies.lora import LoRA
from cl_bench.strategies.lwf import LwF
from cl_bench.strategies.mas import MAS
from cl_bench.strategies.ncm import NCM
from cl_bench.strategies.packnet import PackNet
from cl_bench.strategies.progressive import Progressive
from cl_bench.strategies.replay import Replay
from cl_bench.strategies.ridge import Ridge
from cl_bench.strategies.separate import Separate
from cl_bench.strategies.si import SI
from cl_bench.strategies.slda import SLDA
from cl_bench.strategies.wa import WA

__all__ = [
    "AGEM",
    "DER",
    "DERPP",
    "ERACE",
    "EWC",
    "GEM",
    "GPM",
    "L2",
    "MAS",
    "NCM",
    "SI",
    "SLDA",
    "WA",
    "BiC",
    "Cumulative",
    "Frozen",
    "GDumb",
    "GenerativeReplay",
    "GroupDRO",
    "GroupReweight",
    "ICaRL",
    "Joint",
    "LoRA",
    "LwF",
    "Naive",
    "PackNet",
    "Phase",
    "Progressive",
    "Replay",
    "Ridge",
    "Separate",
    "Step",
    "Strategy",
    "Task",
]
