//! The life of one MAD send.

/// Where a send is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The ID is the host's. Every send starts and ends here.
    Idle,
    /// It waits for a receive slot for its reply.
    Backlogged,
    /// It waits for the transmitter.
    Ready,
    /// The transmitter has it.
    Sending,
    /// It waits for its reply.
    Waiting,
    /// Its reply came while the transmitter still had it.
    Answered,
    /// It was cancelled while the transmitter still had it.
    Cancelled,
}

/// What can happen to a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The host posted it, and it awaits a reply.
    Solicit,
    /// The host posted it, and it awaits nothing.
    Post,
    /// A slot was reserved for it.
    Admit,
    /// It was given to the transmitter.
    Transmit,
    /// It has left, and awaits a reply.
    Await,
    /// It has left, and awaits nothing.
    Leave,
    /// Its buffer could not be read.
    Fail,
    Reply,
    /// Its time ran out, and it has a try left.
    Retry,
    /// Its time ran out for good.
    Expire,
    Cancel,
}

impl State {
    /// Whether a solicited send in this state has a receive slot reserved.
    pub const fn holds_slot(self) -> bool {
        matches!(self, Self::Ready | Self::Sending | Self::Waiting)
    }

    /// Whether a send in this state has a deadline.
    pub const fn is_timed(self) -> bool {
        matches!(self, Self::Backlogged | Self::Waiting)
    }

    /// The state that an event leads to, or `None` if it cannot happen here.
    #[inline(always)]
    pub const fn after(self, event: Event) -> Option<Self> {
        use Event::*;
        Some(match (self, event) {
            (Self::Idle, Solicit) => Self::Backlogged,
            (Self::Idle, Post) | (Self::Backlogged, Admit) | (Self::Waiting, Retry) => Self::Ready,
            (Self::Ready, Transmit) => Self::Sending,
            (Self::Sending, Await) => Self::Waiting,
            (Self::Sending, Reply) => Self::Answered,
            (Self::Sending, Cancel) => Self::Cancelled,
            (Self::Backlogged, Expire | Cancel)
            | (Self::Ready, Fail | Reply | Cancel)
            | (Self::Sending, Leave | Fail)
            | (Self::Waiting, Reply | Expire | Cancel)
            | (Self::Answered | Self::Cancelled, Await | Leave | Fail) => Self::Idle,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::State::*;
    use super::*;

    const STATES: [State; 7] = [Idle, Backlogged, Ready, Sending, Waiting, Answered, Cancelled];
    const EVENTS: [Event; 11] =
        [Solicit, Post, Admit, Transmit, Await, Leave, Fail, Reply, Retry, Expire, Cancel];

    fn transitions() -> impl Iterator<Item = (State, Event, State)> {
        let pairs = STATES.into_iter().flat_map(|from| EVENTS.map(|event| (from, event)));
        pairs.filter_map(|(from, event)| Some((from, event, from.after(event)?)))
    }

    #[test]
    fn a_slot_is_gained_only_by_admission_and_a_reply_needs_one() {
        for (from, event, to) in transitions() {
            assert_eq!(!from.holds_slot() && to.holds_slot(), matches!(event, Admit | Post));
            assert!(event != Reply || from.holds_slot() && !to.holds_slot());
            assert!(event != Retry || from.holds_slot() && to.holds_slot());
        }
    }

    #[test]
    fn a_send_never_ends_while_the_transmitter_has_it() {
        let transmitting = |state| matches!(state, Sending | Answered | Cancelled);
        for (from, event, to) in transitions().filter(|&(from, ..)| transmitting(from)) {
            assert_eq!(transmitting(to), !matches!(event, Await | Leave | Fail), "{from:?}");
        }
    }

    #[test]
    fn every_pair_of_state_and_event_leads_where_this_table_says() {
        // A row for each state, with a column for each event. A letter is the next state's initial,
        // and a dot is an event that cannot happen.
        let table = [
            // Solicit, Post, Admit, Transmit, Await, Leave, Fail, Reply, Retry, Expire, Cancel
            (Idle, "B R . . . . . . . . ."),
            (Backlogged, ". . R . . . . . . I I"),
            (Ready, ". . . S . . I I . . I"),
            (Sending, ". . . . W I I A . . C"),
            (Waiting, ". . . . . . . I R I I"),
            (Answered, ". . . . I I I . . . ."),
            (Cancelled, ". . . . I I I . . . ."),
        ];
        assert_eq!(table.map(|(state, _)| state), STATES);
        let initial = |state: State| format!("{state:?}")[..1].to_owned();
        for (from, row) in table {
            let found = EVENTS.map(|event| from.after(event).map_or(".".into(), initial));
            assert_eq!(found.join(" "), row, "from {from:?}");
        }
    }
}
