"""Speech recognition recipes: ``batching recipe``, ``study``, ``transcribe`` and ``score``.

`Transcriber` gives a finished run to a program. The recipes use the rest of the package as a user
would, through its public interface.
"""

from .recognition import Transcript, Word
from .transcriber import Transcriber

__all__ = ["Transcriber", "Transcript", "Word"]
