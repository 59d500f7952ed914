//! Formats on the Ethernet link.
