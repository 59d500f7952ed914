//! The cards' addresses among the machine's, which is where libfabric looks for devices.
//!
//! A card whose address no interface of the kernel has is shown as an interface with the device's name.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::net::SocketAddrV4;
use std::ptr::null_mut;
use std::sync::OnceLock;

use libc::{ifaddrs, sockaddr_in};

use super::absent;
use crate::cm::sockets::to_c;
use crate::settings::{self, Settings};

/// The index of the first card's interface. The kernel counts its own up from 1.
const FIRST_INDEX: c_uint = 1 << 30;
const FLAGS: c_int = libc::IFF_UP | libc::IFF_BROADCAST | libc::IFF_RUNNING | libc::IFF_LOWER_UP;

fn shown() -> impl DoubleEndedIterator<Item = &'static Settings> {
    settings::cards().unwrap_or_default().iter().filter(|card| card.interface.is_none())
}

/// The index of a card's interface, whether that is the kernel's or ours.
pub fn interface_index(card: &Settings) -> c_uint {
    match &card.interface {
        // SAFETY: the name ends with a zero.
        Some(name) => unsafe { if_nametoindex(name.as_ptr()) },
        None => FIRST_INDEX + card.index,
    }
}

/// Our entries. Every list ends with the same ones, which `freeifaddrs` leaves alone: it frees one block.
fn tail() -> *mut ifaddrs {
    let link = |ifa_next, card: &'static Settings| {
        let address = |ip| Box::into_raw(Box::<sockaddr_in>::new(to_c(SocketAddrV4::new(ip, 0))));
        Box::into_raw(Box::new(ifaddrs {
            ifa_next,
            ifa_name: CString::into_raw(card.name.clone()),
            ifa_flags: FLAGS as c_uint,
            ifa_addr: address(card.network.addr()).cast(),
            ifa_netmask: address(card.network.netmask()).cast(),
            ifa_ifu: address(card.network.broadcast()).cast(),
            ifa_data: null_mut(),
        }))
    };
    static TAIL: OnceLock<usize> = OnceLock::new();
    let make = || shown().rev().fold(null_mut(), link).expose_provenance();
    std::ptr::with_exposed_provenance_mut(*TAIL.get_or_init(make))
}

/// Ours come last, so that a program which wants any address for TCP finds one of the kernel's first.
#[unsafe(no_mangle)]
unsafe extern "C" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    unsafe {
        let hidden = hidden!(getifaddrs: unsafe extern "C" fn(*mut *mut ifaddrs) -> c_int);
        let status = hidden.map_or_else(|| absent(-1), |hidden| hidden(list));
        if status == 0 && !(*list).is_null() {
            let mut last = *list;
            while !(*last).ifa_next.is_null() && (*last).ifa_next != tail() {
                last = (*last).ifa_next;
            }
            (*last).ifa_next = tail();
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn if_nametoindex(name: *const c_char) -> c_uint {
    unsafe {
        let hidden = hidden!(if_nametoindex: unsafe extern "C" fn(*const c_char) -> c_uint);
        match shown().find(|card| *card.name == *CStr::from_ptr(name)) {
            Some(card) => interface_index(card),
            None => hidden.map_or_else(|| absent(0), |hidden| hidden(name)),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn if_indextoname(index: c_uint, out: *mut c_char) -> *mut c_char {
    type Function = unsafe extern "C" fn(c_uint, *mut c_char) -> *mut c_char;
    unsafe {
        let hidden = hidden!(if_indextoname: Function);
        match shown().find(|card| interface_index(card) == index) {
            Some(card) => libc::strcpy(out, card.name.as_ptr()),
            None => hidden.map_or_else(|| absent(null_mut()), |hidden| hidden(index, out)),
        }
    }
}
