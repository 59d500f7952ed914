//! RNBD, the block device that Linux runs over RTRS.
