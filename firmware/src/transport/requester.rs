//! The RC requester: what has been sent, what has been acknowledged, and what completes.
//!
//! Three indices follow one another through the send queue. WQEs before `completed` are the host's
//! again, `next` is being sent, and those before `issued` have been started at least once. Three PSNs do
//! likewise: `unacked_psn`, `next_psn` and `max_sent_psn`. Go-back-N moves `next` and `next_psn` back
//! to the first packet that is not acknowledged.
//!
//! | module | job | in Soft-RoCE |
//! |---|---|---|
//! | `send` | turns WQEs into descriptors | `rxe_requester` |
//! | `parts` | cuts a long message, and admits a READ's response | `check_init_depth` |
//! | `irregular` | a WQE that is resent, local, fenced or wrong | `rxe_do_local_ops`, `req_retry` |
//! | `response` | ACKs, and the data of READs and atomics | `rxe_completer` |
//! | `recovery` | NAKs, timeouts and go-back-N | `rxe_completer` |
//! | `probe` | finds a lost tail before the timeout does | |
//! | `feedback`, `window` | the QP's side of congestion control | |
//! | `complete` | CQEs | `complete_wqe` |

mod complete;
mod feedback;
mod feedback_state;
mod irregular;
mod parts;
mod probe;
mod probe_state;
mod records;
mod recovery;
mod response;
mod send;
mod state;
mod window;

pub use self::send::Rest;
pub use self::state::{Requester, RequesterState};
