//! Userspace driver for the ferronic RDMA NIC.
