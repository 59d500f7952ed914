//! Notifications, and the choice of the hart's next event.

use std::collections::VecDeque;

use ferronic_bindings::card::map::FRAME_BURST;
use ferronic_bindings::card::words::{Event, NotificationFlags, Pending};

/// The flags that come with a tag, by stream.
pub const FAULTS: [NotificationFlags; 2] =
    [NotificationFlags::REQUEST_FAULT, NotificationFlags::RESPONSE_FAULT];

#[derive(Clone, Copy, Default)]
pub struct News {
    pub number: u32,
    pub flags: NotificationFlags,
    pub fault_tags: [u32; 2],
}

#[derive(Default)]
pub struct Events {
    /// The notification that the last event took.
    pub taken: News,
    /// News takes a while to reach the hart, and keeps its order.
    travelling: VecDeque<News>,
    waiting: VecDeque<News>,
    /// Frames that have gone ahead of other events.
    burst: u32,
    was_room_last: bool,
}

impl Events {
    pub fn notify(&mut self, number: u32, flags: NotificationFlags) {
        self.notify_with_tag(number, flags, 0);
    }

    pub fn notify_with_tag(&mut self, number: u32, flags: NotificationFlags, tag: u32) {
        if flags != NotificationFlags::NONE {
            self.travelling.push_back(News { number, flags, fault_tags: [tag; 2] });
        }
    }

    pub fn has_notification(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_busy(&self) -> bool {
        !self.travelling.is_empty()
    }

    /// Delivers one piece of news.
    pub fn step(&mut self) {
        let Some(news) = self.travelling.pop_front() else { return };
        let Some(known) = self.waiting.iter_mut().find(|known| known.number == news.number) else {
            return self.waiting.push_back(news);
        };
        for (stream, fault) in FAULTS.into_iter().enumerate() {
            if !known.flags.contains(fault) {
                known.fault_tags[stream] = news.fault_tags[stream];
            }
        }
        known.flags = known.flags | news.flags;
    }

    /// Chooses among what the hart heeds. [`Event::OtherFrame`] stands for any frame.
    pub fn choose(&mut self, pending: Pending) -> Event {
        if pending == Pending::NONE {
            return Event::Nothing;
        } else if pending.contains(Pending::ALARM) {
            return Event::Alarm;
        }
        let has_others = pending != Pending::FRAME;
        if pending.contains(Pending::FRAME) && (self.burst != FRAME_BURST || !has_others) {
            self.burst += u32::from(has_others);
            return Event::OtherFrame;
        }
        self.burst = 0;
        self.was_room_last = pending.contains(Pending::TX_ROOM)
            && !(pending.contains(Pending::NOTIFICATION) && self.was_room_last);
        if self.was_room_last {
            return Event::TxRoom;
        }
        self.taken = self.waiting.pop_front().expect("a notification is pending");
        match NotificationFlags(self.taken.flags.0 & !NotificationFlags::SEND.0) {
            NotificationFlags::NONE => Event::Send,
            NotificationFlags::PROGRESS => Event::Progress,
            _ => Event::Notification,
        }
    }
}
