class Clock:
    """Moves only when told to, so that no test depends on the machine's speed."""

    def __init__(self):
        self.now = 100.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds
