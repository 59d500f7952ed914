//! GIDs, routes and address handles.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ferronic::Route;

use super::{Context, PORT, Pd, check_port, gid};
use crate::abi;
use crate::call::{Failure, Result, or_errno, or_minus_one, or_null, require};
use crate::object::{Dependent, Object};

pub type Ah = Object<abi::Ah, AhState>;

pub struct AhState {
    pub route: Route,
    _pd: Arc<Pd>,
}

impl Dependent for AhState {}

/// What comes before a received datagram: 20 unused bytes, and then its IPv4 header.
#[repr(C)]
struct HeaderArea {
    _unused: [u8; 21],
    type_of_service: u8,
    _middle: [u8; 10],
    source: [u8; 4],
}

pub fn gid_of(ip: Ipv4Addr) -> abi::Gid {
    let bits = ip.to_ipv6_mapped().to_bits();
    [(bits >> 64) as u64, bits as u64].map(u64::to_be)
}

/// libibverbs' number for a path MTU.
pub fn mtu_code(bytes: usize) -> u32 {
    abi::IBV_MTU_256 + (bytes / 256).ilog2()
}

pub fn attributes_of(ip: Ipv4Addr, traffic_class: u8, hop_limit: u8) -> abi::AhAttr {
    let grh = abi::GlobalRoute { dgid: gid_of(ip), traffic_class, hop_limit, ..Default::default() };
    abi::AhAttr { grh, is_global: 1, port_num: PORT, ..Default::default() }
}

/// Finds the peer or its gateway by ARP, which blocks for as long as that takes.
pub fn resolve(context: &Context, attributes: &abi::AhAttr) -> Result<Route> {
    let abi::AhAttr { grh, is_global, port_num, .. } = *attributes;
    require(is_global != 0, "RoCE needs a GID in every address; many programs take `-g 0`")?;
    gid::check_source(port_num, grh.sgid_index)?;
    let [high, low] = grh.dgid.map(|half| u128::from(u64::from_be(half)));
    let gid = Ipv6Addr::from_bits(high << 64 | low);
    let ip = gid.to_ipv4_mapped().filter(|ip| !ip.is_multicast());
    let ip =
        ip.ok_or_else(|| Failure::unsupported(format_args!("the IPv6 or multicast GID {gid}")))?;
    let mut route = context.card.resolve(ip)?;
    route.flow_label = grh.flow_label & 0xF_FFFF;
    // A program that never thought about the class leaves it zero, and gets that of `--tos`.
    if grh.traffic_class != 0 {
        route.traffic_class = grh.traffic_class;
    }
    // The hop limit stays the route's, as in Linux's `ib_resolve_unicast_gid_dmac`. Many programs
    // give 1, which no router would pass.
    Ok(route)
}

unsafe fn create(pd: *mut abi::Pd, attributes: &abi::AhAttr) -> Result<*mut abi::Ah> {
    let pd = unsafe { Pd::hold(pd) }?;
    let public = abi::Ah { context: pd.context.pointer(), pd: pd.public(), handle: 0 };
    let route = resolve(&pd.context, attributes)?;
    let ah = Ah::new(public, AhState { route, _pd: pd.clone() });
    pd.context.adopt(ah)
}

fn sender(wc: &abi::Wc, header: Option<&HeaderArea>, port: u8) -> Result<abi::AhAttr> {
    check_port(port.into())?;
    let header = header.filter(|_| wc.wc_flags & abi::IBV_WC_GRH != 0);
    let header = header.ok_or_else(|| Failure::invalid("that completion is not a datagram's"))?;
    Ok(attributes_of(header.source.into(), header.type_of_service, u8::MAX))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah(pd: *mut abi::Pd, attributes: &abi::AhAttr) -> *mut abi::Ah {
    or_null("ibv_create_ah", || unsafe { create(pd, attributes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_init_ah_from_wc(
    _: *mut abi::Context,
    port: u8,
    wc: &abi::Wc,
    header: Option<&HeaderArea>,
    out: *mut abi::AhAttr,
) -> c_int {
    or_minus_one("ibv_init_ah_from_wc", || {
        sender(wc, header, port).map(|attributes| unsafe { out.write(attributes) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut abi::Pd,
    wc: &abi::Wc,
    header: Option<&HeaderArea>,
    port: u8,
) -> *mut abi::Ah {
    or_null("ibv_create_ah_from_wc", || unsafe { create(pd, &sender(wc, header, port)?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_ah(ah: *mut abi::Ah) -> c_int {
    or_errno("ibv_destroy_ah", || unsafe { Ah::take_back(ah) }.map(drop))
}
