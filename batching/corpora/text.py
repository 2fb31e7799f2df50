from .._text import TextFile as TextFile
