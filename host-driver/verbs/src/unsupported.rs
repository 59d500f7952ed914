//! The calls that we refuse. Each must be defined, or a program that names it would not load.
//!
//! None looks at its arguments, so none declares them: in C's convention the caller cleans up.

use std::ffi::{c_int, c_void};

use crate::abi::{ExtendedContext, Slot};
use crate::call::{Failure, or_errno, or_minus_one, or_null};

fn refusal<T>() -> Result<T, Failure> {
    Err(Failure::unsupported("this call"))
}

fn probe<T>() -> Result<T, Failure> {
    Err(Failure::quiet(libc::EOPNOTSUPP))
}

macro_rules! exports {
    ($body:ident: $($convention:ident -> $type:ty { $($name:ident)* })*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            $convention(stringify!($name), $body) as $type
        }
    )*)*};
}

exports! {
    refusal:
    or_null -> *mut c_void {
        ibv_import_device ibv_import_dm ibv_import_mr ibv_import_pd ibv_reg_dmabuf_mr
    }
    or_errno -> c_int {
        ibv_attach_mcast ibv_detach_mcast
        ibv_resolve_eth_l2_from_gid ibv_unimport_dm ibv_unimport_mr
        ibv_unimport_pd
    }
    or_minus_one -> c_int {
        rdma_join_multicast rdma_join_multicast_ex rdma_leave_multicast
        rdma_reject_ece rsocket
    }
}

// rsockets, the conversions from the kernel's structures, and the functions of rdma-core 45 to 64.
exports! {
    refusal:
    or_minus_one -> c_int {
        raccept rbind rclose rconnect rfcntl rgetpeername rgetsockname rgetsockopt riounmap rlisten rsetsockopt
        rshutdown ibv_dm_export_dmabuf_fd rdma_query_addrinfo rdma_resolve_addrinfo rdma_write_cm_event
    }
    or_minus_one -> isize {
        riomap riowrite rread rreadv rrecv rrecvfrom rrecvmsg rsend rsendmsg rsendto rwrite rwritev
    }
    or_errno -> c_int {
        ibv_copy_ah_attr_from_kern ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern ibv_copy_qp_attr_from_kern
        ibv_dealloc_dmah ibv_free_buf ibv_query_port_speed
    }
    or_null -> *mut c_void { ibv_alloc_buf ibv_alloc_dmah ibv_reg_buf_mr ibv_reg_mr_ex }
}

// Programs try enhanced connection establishment on every device, and go on without it.
exports! {
    probe:
    or_errno -> c_int { ibv_query_ece ibv_set_ece }
    or_minus_one -> c_int { rdma_get_remote_ece rdma_set_local_ece }
}

/// Fills the slots through which the headers' inline functions call. Those that take an object
/// which cannot be made stay empty.
pub fn fill_slots(extended: &mut ExtendedContext) {
    macro_rules! slots {
        ($($convention:ident -> $type:ty { $($($field:ident).+ = $name:literal)* })*) => {$($({
            extern "C" fn refuse() -> $type {
                $convention($name, refusal)
            }
            extended.$($field).+ = refuse as Slot;
        })*)*};
    }
    slots! {
        or_null -> *mut c_void {
            alloc_null_mr = "ibv_alloc_null_mr"
            create_counters = "ibv_create_counters" alloc_dm = "ibv_alloc_dm"
            create_flow_action_esp = "ibv_create_flow_action_esp" alloc_td = "ibv_alloc_td"
            alloc_parent_domain = "ibv_alloc_parent_domain" create_wq = "ibv_create_wq"
            create_rwq_ind_table = "ibv_create_rwq_ind_table"
            ibv_create_flow = "ibv_create_flow" open_qp = "ibv_open_qp" open_xrcd = "ibv_open_xrcd"
        }
        or_errno -> c_int {
            advise_mr = "ibv_advise_mr" modify_qp_rate_limit = "ibv_modify_qp_rate_limit"
            modify_cq = "ibv_modify_cq"
        }
    }
}
