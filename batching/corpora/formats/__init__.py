"""One format a module, each with ``detect(source)`` and ``read(source, part)``."""

from types import ModuleType

from . import audio_folder, chime4, librispeech, npy, numbers, table

# In the order of detection: the particular before the general.
FORMATS: dict[str, ModuleType] = {
    "npy": npy,
    "chime4": chime4,
    "librispeech": librispeech,
    "audio": audio_folder,
    "numbers": numbers,
    "table": table,
}
