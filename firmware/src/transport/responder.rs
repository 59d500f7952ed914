//! The responder of RC and UC: it checks each request of its peer, executes it, and for RC answers.
//!
//! | module | job | in Soft-RoCE's `rxe_resp.c` |
//! |---|---|---|
//! | `request` | the checks of a request, in order, and its execution | `rxe_receiver` |
//! | `sequence` | duplicates and gaps | `check_psn`, `duplicate_request` |
//! | `resources` | READs and atomics, which are kept for the sake of duplicates | `rxe_prepare_res`, `read_reply` |
//! | `atomic` | atomics and atomic WRITEs | `atomic_reply`, `atomic_write_reply` |
//! | `uc` | what UC does instead of a NAK | `check_psn`, `do_class_d1e_error` |
//! | `acknowledge` | ACKs and NAKs, in order behind those | `acknowledge`, `send_ack` |
//!
//! Hardware holds each response until the hart's earlier writes have landed, and appends each CQE
//! behind them. So an ACK or a CQE always means that the bytes are in host memory.

mod acknowledge;
mod atomic;
mod operation;
mod request;
mod resources;
mod sequence;
mod state;
mod uc;

pub use self::request::Handled;
pub use self::state::{Responder, ResponderState};
