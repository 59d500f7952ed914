//! librdmacm's part.

use std::ffi::{c_int, c_void};

use libc::{sockaddr, sockaddr_in, socklen_t};

use super::{AhAttr, CompChannel, Context, Cq, Gid, Pd, Qp};

structures! {
    EventChannel = "rdma_event_channel" { fd: c_int }
    CmId = "rdma_cm_id" {
        verbs: *mut Context, channel: *mut EventChannel, context: *mut c_void, qp: *mut Qp,
        source = "route.addr.src_sin": sockaddr_in, _rest_of_source: [u64; 14],
        destination = "route.addr.dst_sin": sockaddr_in, _rest_of_destination: [u64; 14],
        sgid = "route.addr.addr.ibaddr.sgid": Gid, dgid = "route.addr.addr.ibaddr.dgid": Gid,
        pkey = "route.addr.addr.ibaddr.pkey": u16,
        path_rec = "route.path_rec": *mut PathRecord, num_paths = "route.num_paths": c_int,
        _end_of_route: u32,
        ps: u32, port_num: u8, event: *mut CmEvent,
        send_cq_channel: *mut CompChannel, send_cq: *mut Cq,
        recv_cq_channel: *mut CompChannel, recv_cq: *mut Cq,
        srq: *mut c_void, pd: *mut Pd, qp_type: u32,
    }
    PathRecord = "ibv_sa_path_rec" {
        dgid: Gid, sgid: Gid, _infiniband: [u32; 2], flow_label: u32, hop_limit: u8,
        traffic_class: u8, reversible: c_int, numb_path: u8, pkey: u16, sl: u8,
        mtu_selector: u8, mtu: u8, rate_selector: u8, rate: u8,
        packet_life_time_selector: u8, packet_life_time: u8, preference: u8,
    }
    ConnParam = "rdma_conn_param" {
        private_data: *const c_void, private_data_len: u8,
        responder_resources: u8, initiator_depth: u8, flow_control: u8,
        retry_count: u8, rnr_retry_count: u8, srq: u8, qp_num: u32, _end: u32,
    }
    UdParam = "rdma_ud_param" {
        private_data: *const c_void, private_data_len: u8, ah_attr: AhAttr, qp_num: u32, qkey: u32,
    }
    CmEvent = "rdma_cm_event" {
        id: *mut CmId, listen_id: *mut CmId, event: u32, status: c_int,
        conn = "param.conn": ConnParam, _rest_of_param: [u64; 4],
    }
    AddrInfo = "rdma_addrinfo" {
        ai_flags: c_int, ai_family: c_int, ai_qp_type: u32, ai_port_space: u32,
        ai_src_len: socklen_t, ai_dst_len: socklen_t,
        ai_src_addr: *mut sockaddr, ai_dst_addr: *mut sockaddr,
        ai_src_canonname: *mut c_void, ai_dst_canonname: *mut c_void,
        ai_route_len: usize, ai_route: *mut c_void, ai_connect_len: usize, ai_connect: *mut c_void,
        ai_next: *mut AddrInfo,
    }
}

impl CmEvent {
    /// Fills the other member of its union.
    pub fn set_ud(&mut self, ud: UdParam) {
        const START: usize = std::mem::offset_of!(CmEvent, conn);
        const { assert!(START + size_of::<UdParam>() == size_of::<CmEvent>()) };
        // SAFETY: the union fills the rest of the event. No field of `ud` lies on padding of `conn`.
        unsafe { std::ptr::from_mut(self).byte_add(START).cast::<UdParam>().write(ud) };
    }
}

numbers! {
    u32 {
        RDMA_PS_IPOIB = 2, RDMA_PS_TCP = 0x106, RDMA_PS_UDP = 0x111, RDMA_PS_IB = 0x13F,
        RDMA_UDP_QKEY = 0x0123_4567,
        RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ADDR_ERROR = 1,
        RDMA_CM_EVENT_ROUTE_RESOLVED = 2, RDMA_CM_EVENT_CONNECT_REQUEST = 4,
        RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
        RDMA_CM_EVENT_CONNECT_ERROR = 6, RDMA_CM_EVENT_UNREACHABLE = 7, RDMA_CM_EVENT_REJECTED = 8,
        RDMA_CM_EVENT_ESTABLISHED = 9, RDMA_CM_EVENT_DISCONNECTED = 10,
        RDMA_CM_EVENT_DEVICE_REMOVAL = 11, RDMA_CM_EVENT_TIMEWAIT_EXIT = 15,
    }
    c_int {
        RAI_PASSIVE = 1, RAI_NUMERICHOST = 2,
        RDMA_OPTION_ID = 0, RDMA_OPTION_ID_REUSEADDR = 1, RDMA_OPTION_ID_AFONLY = 2,
        RDMA_OPTION_ID_TOS = 0, RDMA_OPTION_ID_ACK_TIMEOUT = 3,
        RDMA_OPTION_IB = 1, RDMA_OPTION_IB_PATH = 1,
    }
    u8 { RDMA_MAX_RESP_RES = 0xFF, RDMA_MAX_INIT_DEPTH = 0xFF, IBV_RATE_100_GBPS = 16 }
}
