//! Threads that share a card neither take each other's wake-ups nor wait for each other's commands.

mod blocking;
mod wakeups;

use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferronic::device::{HostMemory, Vectors, Wake};
use ferronic::{Card, Device, Result};
use ferronic_bindings::host::bar;
use ferronic_sim::{Testbed, firmware};

/// By the wall clock. Only a failing test waits this long.
const LONG: Duration = Duration::from_secs(20);

/// Where a test can step into a call of the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Point {
    CommandStarts,
    Unmapped,
    /// A sleep on several cards has looked for news, and is about to block.
    AboutToSleep,
}

type Hook = (Point, Box<dyn FnOnce() + Send>);

/// A simulated card that the driver takes for a real one, and whose calls a test can step into.
struct Hooked {
    device: Arc<dyn Device>,
    hook: Mutex<Option<Hook>>,
}

impl Hooked {
    /// Opens card 0.
    fn open(testbed: &Testbed) -> (Arc<Self>, Card) {
        let hooked = Arc::new(Self { device: testbed.device(0), hook: Mutex::default() });
        let card = Card::open(hooked.clone(), Some(firmware())).unwrap();
        card.set_address(Ipv4Addr::new(192, 0, 2, 1)).unwrap();
        (hooked, card)
    }

    /// Runs `action` in the next thread that gets to `point`.
    fn at(&self, point: Point, action: impl FnOnce() + Send + 'static) {
        *self.hook.lock().unwrap() = Some((point, Box::new(action)));
    }

    fn pass(&self, point: Point) {
        let hook = self.hook.lock().unwrap().take_if(|hook| hook.0 == point);
        if let Some((_, action)) = hook {
            action();
        }
    }
}

impl Device for Hooked {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn read(&self, offset: u32) -> Result<u32> {
        self.device.read(offset)
    }

    fn write(&self, offset: u32, value: u32) -> Result<()> {
        if offset == bar::COMMAND {
            self.pass(Point::CommandStarts);
        }
        self.device.write(offset, value)
    }

    unsafe fn map(&self, iova: u64, memory: HostMemory<'_>) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.device.map(iova, memory) }
    }

    fn unmap(&self, iova: u64, length: usize) -> Result<()> {
        self.device.unmap(iova, length).inspect(|()| self.pass(Point::Unmapped))
    }

    fn now(&self) -> Duration {
        self.device.now()
    }

    fn wait(&self, deadline: Duration, wake: Wake) -> Result<Vectors> {
        self.device.wait(deadline, wake)
    }

    fn wake(&self) {
        self.device.wake();
    }

    fn interrupt_files(&self) -> Vec<BorrowedFd<'_>> {
        self.pass(Point::AboutToSleep);
        Vec::new()
    }

    fn response_timeout(&self) -> Duration {
        self.device.response_timeout()
    }

    fn reset(&self) -> Result<()> {
        self.device.reset()
    }
}
