"""The log of writes and the store of versions. Both move bytes and arrays, and know no model."""
