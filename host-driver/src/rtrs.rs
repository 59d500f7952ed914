//! RTRS, Linux's RDMA transport for storage.
