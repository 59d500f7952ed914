//! What a program's pointer points at: the structure that it knows, and then our own state.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use crate::call::{Failure, Result, require};

#[repr(C)]
pub struct Object<Public, State> {
    /// The program reads this and may write it, so we only ever go through a raw pointer.
    public: UnsafeCell<Public>,
    state: State,
}

// SAFETY: the manual pages say when a thread may touch the public part, which holds plain data.
unsafe impl<Public, State: Send> Send for Object<Public, State> {}
// SAFETY: likewise.
unsafe impl<Public, State: Sync> Sync for Object<Public, State> {}

impl<Public, State> Object<Public, State> {
    pub fn new(public: Public, state: State) -> Arc<Self> {
        Arc::new(Self { public: UnsafeCell::new(public), state })
    }

    pub fn public(&self) -> *mut Public {
        self.public.get()
    }

    /// Gives the program its hold on the object, until [`take_back`](Self::take_back).
    pub fn hand_out(self: Arc<Self>) -> *mut Public {
        Arc::into_raw(self).cast_mut().cast()
    }

    /// # Safety
    /// `pointer` is null, or was handed out and is not taken back during `'a`.
    pub unsafe fn borrow<'a>(pointer: *mut Public) -> Result<&'a Self> {
        unsafe { pointer.cast::<Self>().as_ref() }.ok_or_else(|| Failure::invalid("a null object"))
    }

    /// Another hold, for an object that depends on this one.
    ///
    /// # Safety
    /// As for [`borrow`](Self::borrow).
    pub unsafe fn hold(pointer: *mut Public) -> Result<Arc<Self>> {
        require(!pointer.is_null(), "a null object")?;
        Ok(Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(pointer.cast()) })))
    }

    /// Ends the program's hold.
    ///
    /// # Safety
    /// As for [`borrow`](Self::borrow), and the pointer is not used again after success.
    pub unsafe fn take_back(pointer: *mut Public) -> Result<Arc<Self>> {
        require(!pointer.is_null(), "a null object")?;
        Ok(unsafe { Arc::from_raw(pointer.cast()) })
    }

    /// The same, but it fails with `EBUSY` while another object depends on this one.
    ///
    /// # Safety
    /// As for [`take_back`](Self::take_back).
    pub unsafe fn take_back_unused(pointer: *mut Public) -> Result<Arc<Self>> {
        let object = unsafe { Self::take_back(pointer) }?;
        if Arc::strong_count(&object) == 1 {
            return Ok(object);
        }
        object.hand_out();
        Err(Failure::new(libc::EBUSY, "other objects still depend on it"))
    }
}

impl<Public, State> Deref for Object<Public, State> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}
