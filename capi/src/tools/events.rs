//! The tools' registrations for events, and the calls of their callbacks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use parking_lot::{Mutex, ReentrantMutex};
use weft_comm::calls;
use weft_comm::events::{self, Event, Kind};

use super::{Handles, Refusal, Result};
use crate::abi::abi;

pub const TYPES: [(Kind, &str, &str); 2] = [
    (Kind::Unexpected, "message_unexpected", "A message has arrived before its receive."),
    (Kind::Matched, "message_matched", "A message has met its receive."),
];

/// The only source of events, which is the matcher.
pub const SOURCE: c_int = 0;

static REGISTRATIONS: Mutex<Handles<Registration>> = Mutex::new(Handles::new());

/// Held while callbacks run, so that they run in order and none outlives its registration. It has their event.
static DELIVERY: ReentrantMutex<Cell<Option<Event>>> = ReentrantMutex::new(Cell::new(None));

/// The handle of the event whose callback runs. There is one at a time.
const INSTANCE: usize = 2;

pub type Callback = unsafe extern "C" fn(usize, usize, c_int, *mut c_void);
pub type DroppedHandler = unsafe extern "C" fn(i64, usize, c_int, c_int, *mut c_void);
pub type FreeCallback = unsafe extern "C" fn(usize, c_int, *mut c_void);

pub struct Registration {
    pub kind: Kind,
    pub context: u64,
    /// The callback for each level of safety, and the address of its data. The levels rise with their numbers.
    pub callbacks: BTreeMap<c_int, (Callback, usize)>,
    pub on_dropped: Option<DroppedHandler>,
}

/// Changes the registrations, and has just those events recorded that have a callback.
pub fn change<T>(work: impl FnOnce(&mut Handles<Registration>) -> T) -> T {
    let _delivery = DELIVERY.lock();
    deliver();
    let registrations = &mut *REGISTRATIONS.lock();
    let outcome = work(registrations);
    let active = registrations.0.values().filter(|it| !it.callbacks.is_empty());
    events::watch(active.map(|it| (it.kind, it.context)).collect());
    if events::is_recording() {
        // Events are delivered at the end of a call, which the favourite's calls do not look at.
        calls::favour_no_thread();
    }
    outcome
}

/// Calls the callbacks for the events so far, unless any thread is in one.
pub fn deliver() {
    let Some(current) = DELIVERY.try_lock().filter(|it| it.get().is_none()) else { return };
    let log = events::collect();
    let safety = abi().T_CB_REQUIRE_NONE;
    for event in log.events {
        current.set(Some(event));
        for_each_listener(event.kind, event.envelope.context, |handle, callback, _, data| {
            // SAFETY: the program has registered a function of this type, with this data.
            unsafe { callback(INSTANCE, handle, safety, data) }
        });
    }
    for (kind, context, count) in log.dropped {
        for_each_listener(kind, context, |handle, _, on_dropped, data| {
            // SAFETY: as above.
            on_dropped.inspect(|it| unsafe { it(count as i64, handle, SOURCE, safety, data) });
        });
    }
    current.set(None);
}

/// A callback may change the registrations, so they are not locked while `visit` runs.
fn for_each_listener(
    kind: Kind,
    context: u64,
    visit: impl Fn(usize, Callback, Option<DroppedHandler>, *mut c_void),
) {
    let next_after = |previous: usize| {
        REGISTRATIONS.lock().0.range(previous + 1..).find_map(|(&handle, it)| {
            let (_, &(callback, data)) = it.callbacks.first_key_value()?;
            ((it.kind, it.context) == (kind, context)).then_some((
                handle,
                callback,
                it.on_dropped,
                data,
            ))
        })
    };
    let mut previous = 0;
    while let Some((handle, callback, on_dropped, data)) = next_after(previous) {
        visit(handle, callback, on_dropped, data as *mut c_void);
        previous = handle;
    }
}

/// Ends a registration, and then tells the program through `on_free`.
pub fn free(handle: usize, on_free: Option<FreeCallback>, data: *mut c_void) -> Result<()> {
    change(|registrations| registrations.remove(handle))?;
    // SAFETY: the program has passed a function of this type, with this data.
    on_free.inspect(|it| unsafe { it(handle, abi().T_CB_REQUIRE_NONE, data) });
    Ok(())
}

/// The event whose callback this thread is in.
pub fn instance(handle: usize) -> Result<Event> {
    let current = DELIVERY.try_lock().and_then(|it| it.get());
    current.filter(|_| handle == INSTANCE).ok_or(Refusal(abi().T_ERR_INVALID_HANDLE))
}
