//! `rdma_set_option`, with the sizes and the errors of Linux's `ucma_set_option_id`.

use std::ffi::c_int;
use std::time::Duration;

use ferronic::ConnectOptions;

use super::{Id, State, with_id};
use crate::abi;
use crate::call::{Failure, Result, or_minus_one, require};

/// A listener passes them on to its requests.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub type_of_service: Option<u8>,
    /// The code of the QP's ACK timeout.
    pub ack_timeout: Option<u8>,
    pub reuses_address: bool,
    /// Without it, an IPv4 address stands for its own family, and an IPv6 one for both.
    pub afonly: Option<bool>,
}

impl Id {
    /// The driver's options for this ID, before those of a call.
    pub(super) fn connect_options(&self) -> Result<ConnectOptions> {
        let mtu = self.card()?.context.port.mtu;
        let mut options = ConnectOptions::default().mtu(mtu).source_port(self.local.port());
        // Zero turns off only this side's timer, in `with_options`. The peer gets the usual one.
        if let Some(code @ 1..) = self.options.ack_timeout {
            options = options.ack_timeout(Duration::from_nanos(4096 << code));
        }
        Ok(self.options.type_of_service.map_or(options, |class| options.type_of_service(class)))
    }

    fn set_option(&mut self, name: c_int, value: &[u8]) -> Result<()> {
        let byte = |name| match value {
            &[byte] => Ok(byte),
            _ => Err(Failure::invalid(format_args!("{name} takes a uint8_t"))),
        };
        let flag = |name| match value.try_into() {
            Ok(bytes) => Ok(c_int::from_ne_bytes(bytes) != 0),
            Err(_) => Err(Failure::invalid(format_args!("{name} takes an int"))),
        };
        match name {
            abi::RDMA_OPTION_ID_TOS => {
                self.options.type_of_service = Some(byte("RDMA_OPTION_ID_TOS")?);
            }
            abi::RDMA_OPTION_ID_ACK_TIMEOUT => {
                let code = byte("RDMA_OPTION_ID_ACK_TIMEOUT")?;
                require(!self.is_datagram, "RDMA_OPTION_ID_ACK_TIMEOUT is not for RDMA_PS_UDP")?;
                require(code < 32, "RDMA_OPTION_ID_ACK_TIMEOUT is at most 31")?;
                self.options.ack_timeout = Some(code);
            }
            abi::RDMA_OPTION_ID_REUSEADDR => {
                let reuses = flag("RDMA_OPTION_ID_REUSEADDR")?;
                let is_in_time = match self.state {
                    State::New => true,
                    State::Listening { .. } => false,
                    _ => reuses,
                };
                require(is_in_time, "it is too late to change RDMA_OPTION_ID_REUSEADDR")?;
                self.options.reuses_address = reuses;
                self.share_port()?;
            }
            abi::RDMA_OPTION_ID_AFONLY => {
                let afonly = flag("RDMA_OPTION_ID_AFONLY")?;
                let is_in_time = matches!(self.state, State::New | State::Bound);
                require(is_in_time, "it is too late to change RDMA_OPTION_ID_AFONLY")?;
                self.options.afonly = Some(afonly);
                if afonly && self.is_ipv6 {
                    // No card has an IPv6 address, so other processes may have the port there.
                    self.bindings.clear();
                }
            }
            _ => return Err(Failure::quiet(libc::ENOSYS)),
        }
        Ok(())
    }
}

/// An option that Linux does not know either is a probe, and fails without a word.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: *mut abi::CmId,
    level: c_int,
    name: c_int,
    value: *const u8,
    length: usize,
) -> c_int {
    or_minus_one("rdma_set_option", || match (level, name) {
        _ if value.is_null() => Err(Failure::new(libc::EFAULT, "the value is null")),
        (abi::RDMA_OPTION_ID, _) => {
            let value = unsafe { std::slice::from_raw_parts(value, length) };
            with_id(id, |id| id.set_option(name, value))
        }
        (abi::RDMA_OPTION_IB, abi::RDMA_OPTION_IB_PATH) => {
            Err(Failure::unsupported("RDMA_OPTION_IB_PATH"))
        }
        _ => Err(Failure::quiet(libc::ENOSYS)),
    })
}
