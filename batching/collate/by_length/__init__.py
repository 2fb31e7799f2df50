"""What ``run_by_length`` does in every framework.

``groups.py`` chooses the groups, ``arguments.py`` gives each group its part of the arguments,
``results.py`` joins what the calls return, and ``run.py`` makes the calls. A framework supplies
the few array operations of ``arrays.py``.
"""
