//! A first-in, first-out queue for the table's IDs and slots.
//!
//! Each MAD passes through several. `heapless::Deque` takes twice the instructions, since it neither
//! stores its length nor wraps with a mask.

/// Up to `N` items, where `N` is a power of two.
#[repr(C)]
pub struct Ring<T, const N: usize> {
    /// The count of items ever popped, wrapping.
    head: usize,
    len: usize,
    items: [T; N],
}

impl<T: Copy + Default + PartialEq, const N: usize> Ring<T, N> {
    #[inline(always)]
    pub fn new() -> Self {
        const { assert!(N.is_power_of_two()) };
        Self { head: 0, len: 0, items: [T::default(); N] }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn len(&self) -> u32 {
        self.len as u32
    }

    pub fn front(&self) -> Option<T> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        (0..self.len).map(|place| self.items[self.index(place)])
    }

    /// There must be room.
    pub fn push(&mut self, item: T) {
        debug_assert!(self.len < N);
        self.items[self.index(self.len)] = item;
        self.len += 1;
    }

    /// Drops the first item. There must be one.
    pub fn pop(&mut self) {
        (self.head, self.len) = (self.head.wrapping_add(1), self.len - 1);
    }

    /// Removes an item, and keeps the order of the rest. It is nearly always the first.
    #[inline(always)]
    pub fn remove(&mut self, item: T) {
        if self.front() == Some(item) { self.pop() } else { self.remove_later(item) }
    }

    #[cold]
    #[inline(never)]
    fn remove_later(&mut self, item: T) {
        let Some(found) = self.iter().position(|other| other == item) else { return };
        for place in (0..found).rev() {
            self.items[self.index(place + 1)] = self.items[self.index(place)];
        }
        self.pop();
    }

    fn index(&self, place: usize) -> usize {
        self.head.wrapping_add(place) % N
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_order_whatever_is_removed() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ring, mut model) = (Ring::<u8, 8>::new(), Vec::new());
        for _ in 0..10_000 {
            let item = random.u8(..8);
            if !model.contains(&item) && random.u8(..4) != 0 {
                ring.push(item);
                model.push(item);
            } else {
                ring.remove(item);
                model.retain(|&other| other != item);
            }
            assert_eq!(ring.iter().collect::<Vec<_>>(), model);
        }
    }
}
