"""Series: reading them, and placing their rows on a regular grid."""
