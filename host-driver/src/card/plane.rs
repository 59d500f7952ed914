//! A card's control plane, which is either in this process or in the card's manager.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use ferronic_bindings::host::command::{
    Access, CreateQp, CreateSrq, ModifyQp, QpState, RegisterMr,
};
use ferronic_bindings::host::completion::Fault;
use ferronic_bindings::ids::{Key, Qpn};

use crate::Result;
use crate::client::Client;
use crate::congestion::{CongestionAlgorithm, CongestionControl, Selection};
use crate::control::{AsyncEvent, CardInfo, Control, Network, Resources};
use crate::device::Wake;
use crate::dma::DmaSpace;

pub(crate) enum ControlPlane {
    Own(Arc<Control>),
    Shared(Box<Client>),
}

/// Passes each method on to whichever of the two there is. [`Control`] says what they do.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $value:ty)?;)*) => {
        impl ControlPlane {$(
            pub fn $name(&self, $($argument: $type),*) $(-> $value)? {
                match self {
                    Self::Own(control) => control.$name($($argument),*),
                    Self::Shared(client) => client.$name($($argument),*),
                }
            }
        )*}
    };
}

forward! {
    fn info() -> CardInfo;
    fn dma() -> Result<&Arc<DmaSpace>>;
    fn random() -> u64;
    fn resources() -> Resources;
    fn clear_crashes() -> Result<()>;

    fn announcements() -> u64;
    fn wait(deadline: Duration, wake: Wake, seen: u64) -> Result<()>;
    fn check() -> Result<()>;
    fn next_event() -> Result<Option<AsyncEvent>>;
    fn has_overflowed(cq: u32) -> Result<bool>;

    fn alloc_pd() -> Result<u32>;
    fn free_pd(number: u32);
    fn register_mr(pd: u32, iova: u64, address: Option<u64>, length: u64, access: Access)
        -> Result<Key>;
    fn reregister_mr(arguments: &RegisterMr) -> Result<()>;
    fn alloc_window(pd: u32, kind: u16) -> Result<Key>;
    fn deregister_mr(key: Key) -> bool;
    fn create_cq(iova: u64, entries_log: u8, has_timestamps: bool) -> Result<u32>;
    fn resize_cq(cq: u32, iova: u64, entries_log: u8) -> Result<()>;
    fn destroy_cq(number: u32);
    fn create_srq(arguments: CreateSrq) -> Result<u32>;
    fn arm_srq(srq: u32, limit: u32) -> Result<()>;
    fn query_srq(srq: u32) -> Result<u32>;
    fn destroy_srq(srq: u32);
    fn create_qp(arguments: CreateQp) -> Result<Qpn>;
    fn modify_qp(change: &ModifyQp) -> Result<()>;
    fn connect_qp(change: &ModifyQp) -> Result<()>;
    fn query_qp(qpn: Qpn) -> Result<(QpState, Option<Fault>)>;
    fn destroy_qp(qpn: Qpn);

    fn set_address(ip: Ipv4Addr) -> Result<()>;
    fn address() -> Result<Ipv4Addr>;
    fn set_vlan(vlan: Option<u16>) -> Result<()>;
    fn set_gateway(gateway: Ipv4Addr, prefix_len: u8) -> Result<()>;
    fn set_type_of_service(type_of_service: u8);
    fn network() -> Network;
    fn ask_for(ip: Ipv4Addr) -> Result<Option<[u8; 6]>>;
    fn forget_neighbour(peer: Ipv4Addr);

    fn congestion_algorithms() -> Result<Arc<[CongestionAlgorithm]>>;
    fn set_congestion_control(choice: &CongestionControl) -> Result<()>;
    fn set_congestion(qpn: Qpn, selection: Option<Selection>) -> Result<()>;
}
