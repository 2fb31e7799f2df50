"""What TRL's trainers need on batches of different sizes. TRL itself is never imported here."""

from .checks import check_trl_class, check_trl_options
from .metrics import metrics_of

__all__ = ["check_trl_class", "check_trl_options", "metrics_of"]
