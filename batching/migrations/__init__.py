"""All that exists for data that earlier releases stored, with one file for each kind.

A migration rewrites plain values and attributes into today's format. It imports nothing else of the
package, so any part of the package may call it.
"""
