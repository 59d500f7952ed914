//! `RDMA_PS_UDP`, where connecting only asks the listener for its QP's number and Q_Key.

use ferronic::{Qpn, cm_sidr};

use super::addresses::address_of;
use super::connect::{check_size, private_data};
use super::{Id, Request, State};
use crate::abi::{self, ConnParam};
use crate::call::{Failure, Result};
use crate::verbs::Qp;

/// Bytes of private data that each message has room for.
const REQUEST_DATA: usize = 180;
const REPLY_DATA: usize = 136;

impl Id {
    pub(super) unsafe fn query(&mut self, given: Option<&ConnParam>) -> Result<()> {
        let data = unsafe { private_data(given, REQUEST_DATA) }?;
        let (manager, options) = (self.card()?.manager, self.connect_options()?);
        self.state = State::Querying(cm_sidr::Query::start(&manager, self.peer, &options, data)?);
        Ok(())
    }

    /// No event follows on this side.
    pub(super) unsafe fn accept_query(&mut self, given: Option<&ConnParam>) -> Result<()> {
        let data = unsafe { private_data(given, REPLY_DATA) }?;
        let own = unsafe { Qp::borrow((*self.public()).qp) }.ok().map(|qp| qp.pair.qpn());
        let qpn = own.or(given.map(|given| Qpn::new(given.qp_num)));
        let qpn =
            qpn.ok_or_else(|| Failure::invalid("the ID has no QP, and no qp_num is given"))?;
        self.answer_query(|request| request.accept(qpn, abi::RDMA_UDP_QKEY, data))?;
        self.keep_event(None);
        Ok(())
    }

    pub(super) fn reject_query(&mut self, data: &[u8]) -> Result<()> {
        check_size(data, REPLY_DATA)?;
        self.answer_query(|request| request.reject(data))
    }

    fn answer_query(
        &mut self,
        answer: impl FnOnce(&cm_sidr::Request) -> ferronic::Result<()>,
    ) -> Result<()> {
        match std::mem::replace(&mut self.state, State::Finished) {
            State::Requested { request: Request::Datagram(request), .. } => {
                answer(&request)?;
                self.state = State::Answered { _request: request };
                Ok(())
            }
            other => {
                self.state = other;
                Err(Failure::invalid("the ID has no request to answer"))
            }
        }
    }

    /// The state that follows [`State::Querying`], with the event of Linux's `cma_sidr_rep_handler`.
    pub(super) fn follow_query(&self, query: cm_sidr::Query) -> State {
        match query.reply() {
            Ok(None) => return State::Querying(query),
            Ok(Some(reply)) if reply.status == cm_sidr::SUCCESS => {
                let mut event = self.event(abi::RDMA_CM_EVENT_ESTABLISHED, 0);
                event.set_ud(abi::UdParam {
                    ah_attr: address_of(&self.route()),
                    qp_num: reply.qpn.get(),
                    qkey: reply.qkey,
                    ..Default::default()
                });
                self.report_with(event, reply.private_data);
            }
            Ok(Some(cm_sidr::Reply { status, private_data, .. })) => {
                let cause = match status {
                    cm_sidr::UNSUPPORTED => "nothing listens on that port in RDMA_PS_UDP",
                    cm_sidr::REJECTED => "the peer's application refused",
                    _ => "the peer has no QP for it, or redirects it",
                };
                log::warn!("{} names no datagram QP: {cause}", self.peer);
                let event = self.event(abi::RDMA_CM_EVENT_UNREACHABLE, status.into());
                self.report_with(event, private_data);
            }
            Err(error) => {
                log::warn!("{error}");
                self.report(abi::RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT);
            }
        }
        State::Finished
    }
}
