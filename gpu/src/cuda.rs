//! NVIDIA's driver, from CUDA 12 on.
//!
//! The calls are declared here, since the crates that bind them load the driver by themselves, and are built for one
//! version of CUDA.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use libloading::os::unix::Library;
use parking_lot::{Mutex, RwLock};
use weft_error::{Result, error};

use crate::{Allocation, Context, Copying, Device, Driver, Gpu, Lane, Memory, Rows, Vendor};

pub static VENDOR: Vendor = Vendor {
    name: "cuda",
    memory_kinds: "cuda,cuda:host,cuda:device,cuda:managed",
    visibility_variable: "CUDA_VISIBLE_DEVICES",
    library: "libcuda.so.1",
    device_file: "/dev/nvidiactl",
    bind: |library| {
        let api = Box::leak(Box::new(Api::bind(library)?));
        Ok(Box::new(Cuda { api, devices: RwLock::default(), retained: Mutex::default() }))
    },
};

type Status = c_uint;
/// A context, a stream or an event.
type Handle = usize;
type Address = usize;

const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const NOT_INITIALIZED: Status = 3;
const DEINITIALIZED: Status = 4;
const STUB_LIBRARY: Status = 34;
const NO_DEVICE: Status = 100;
const INVALID_CONTEXT: Status = 201;
const NOT_READY: Status = 600;

const ATTRIBUTE_CONTEXT: c_uint = 1;
const ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
const ATTRIBUTE_SYNC_MEMOPS: c_uint = 6;
const ATTRIBUTE_BUFFER_ID: c_uint = 7;
const ATTRIBUTE_IS_MANAGED: c_uint = 8;
const ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
const ATTRIBUTE_IS_LEGACY_IPC_CAPABLE: c_uint = 10;
const ATTRIBUTE_RANGE_START: c_uint = 11;
const ATTRIBUTE_RANGE_SIZE: c_uint = 12;

const MEMORY_TYPE_DEVICE: u64 = 2;
const MEMORY_TYPE_UNIFIED: c_uint = 4;
const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;
const HOST_REGISTER_PORTABLE: c_uint = 1;
const CAPTURE_MODE_RELAXED: c_uint = 2;
const IPC_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

#[repr(C)]
struct IpcHandle([u8; 64]);

/// `CUDA_MEMCPY2D`.
#[repr(C)]
struct Copy2d {
    from: Copy2dEnd,
    to: Copy2dEnd,
    width_bytes: usize,
    height: usize,
}

#[repr(C)]
#[derive(Default)]
struct Copy2dEnd {
    x_bytes: usize,
    y: usize,
    memory_type: c_uint,
    host: Address,
    device: Address,
    array: Handle,
    pitch: usize,
}

macro_rules! api {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[expect(non_snake_case, reason = "they are the driver's names")]
        struct Api {
            $($name: unsafe extern "C" fn($($parameter),*) -> Status,)*
            _library: Library,
        }

        impl Api {
            fn bind(library: Library) -> Result<Self> {
                let too_old =
                    |cause| error!(Other, "the CUDA driver is too old ({cause}): install one for CUDA 12 or later");
                Ok(Self {
                    // SAFETY: the signature is that of the driver's header.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }.map_err(too_old)?,)*
                    _library: library,
                })
            }
        }
    };
}

api! {
    cuInit(c_uint);
    cuGetErrorName(Status, *mut *const c_char);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxGetId(Handle, *mut u64);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, Address);
    cuPointerSetAttribute(*const c_void, c_uint, Address);
    cuMemAlloc_v2(*mut Address, usize);
    cuMemFree_v2(Address);
    cuMemHostRegister_v2(*mut u8, usize, c_uint);
    cuMemHostUnregister(*mut u8);
    cuMemcpyAsync(Address, Address, usize, Handle);
    cuMemcpy2DAsync_v2(*const Copy2d, Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuIpcGetMemHandle(*mut IpcHandle, Address);
    cuIpcOpenMemHandle_v2(*mut Address, IpcHandle, c_uint);
    cuIpcCloseMemHandle(Address);
}

/// Calls the driver. The arguments are live variables and the driver's own handles, unless the caller says more.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: see above.
        $api.check(stringify!($name), unsafe { ($api.$name)($($argument),*) })
    };
}

impl Api {
    fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        let [name, meaning] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut text = ptr::null();
            // SAFETY: on success the driver gives a static string.
            unsafe { (describe(status, &mut text) == SUCCESS).then(|| CStr::from_ptr(text)) }
                .map_or_else(|| status.to_string(), |text| text.to_string_lossy().into())
        });
        let call = call.trim_end_matches("_v2");
        Err(error!(
            Other,
            "the CUDA driver's {call} has failed with {name} ({meaning}): check the buffer, and \
             whether a kernel has failed before"
        ))
    }

    /// The values of a pointer's `attributes`. The driver writes each with its own width, into the low end of its word.
    fn attributes<const N: usize>(
        &self,
        mut attributes: [c_uint; N],
        address: Address,
    ) -> Result<[u64; N], Status> {
        let mut values = [0_u64; N];
        let mut places = values.each_mut().map(|value| ptr::from_mut(value).cast::<c_void>());
        let (attributes, places) = (attributes.as_mut_ptr(), places.as_mut_ptr());
        // SAFETY: none of the attributes is wider than its word.
        match unsafe { (self.cuPointerGetAttributes)(N as c_uint, attributes, places, address) } {
            SUCCESS => Ok(values),
            status => Err(status),
        }
    }

    fn device(&self, ordinal: u32) -> Result<c_int> {
        let mut device = 0;
        call!(self, cuDeviceGet(&mut device, ordinal as c_int)).map(|()| device)
    }

    /// Runs `work` with `context` current, and then restores the thread's own.
    fn within<T>(&self, context: Handle, work: impl FnOnce() -> Result<T>) -> Result<T> {
        call!(self, cuCtxPushCurrent_v2(context))?;
        // While any thread of the program captures a graph, polling an event would otherwise fail and spoil the graph.
        let mut mode = CAPTURE_MODE_RELAXED;
        let mut exchange_mode = || _ = call!(self, cuThreadExchangeStreamCaptureMode(&mut mode));
        exchange_mode();
        let outcome = work();
        exchange_mode();
        _ = call!(self, cuCtxPopCurrent_v2(&mut 0));
        outcome
    }
}

struct Cuda {
    api: &'static Api,
    /// By the id of the context. A context that has been reset keeps its handle, but has a new id.
    devices: RwLock<Vec<(u64, Arc<Device>)>>,
    /// The primary contexts in which weft has allocated, by ordinal.
    retained: Mutex<Vec<(u32, Handle)>>,
}

impl Cuda {
    fn device_of(&self, context: Handle, ordinal: u32) -> Result<Arc<Device>> {
        let (api, mut id) = (self.api, 0);
        call!(api, cuCtxGetId(context, &mut id))?;
        let find = |all: &[(u64, Arc<Device>)]| Some(all.iter().rfind(|it| it.0 == id)?.1.clone());
        if let Some(device) = find(&self.devices.read()) {
            return Ok(device);
        }
        let mut devices = self.devices.write();
        Ok(find(&devices).unwrap_or_else(|| {
            let (streams, events) = Default::default();
            let context = Arc::new(CudaContext { api, context, id, streams, events });
            devices.push((id, Device::new(Box::new(context), ordinal)));
            devices[devices.len() - 1].1.clone()
        }))
    }

    /// A context for memory that belongs to none, as that of a pool. It is one that the program has made.
    fn context_on(&self, ordinal: u32) -> Result<Handle> {
        let (api, device) = (self.api, self.api.device(ordinal)?);
        let (mut context, mut is_active) = (0, 0);
        call!(api, cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active))?;
        if is_active == 0 {
            call!(api, cuCtxGetCurrent(&mut context))?;
        } else {
            call!(api, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(api, cuDevicePrimaryCtxRelease_v2(device))?;
        }
        if context == 0 {
            let remedy = "make a context current before the call";
            return Err(error!(Buffer, "the buffer on GPU {ordinal} has no context: {remedy}"));
        }
        Ok(context)
    }

    /// The primary context of a GPU, which is then kept for good.
    fn retain(&self, ordinal: u32) -> Result<Handle> {
        let (api, mut retained, mut context) = (self.api, self.retained.lock(), 0);
        if let Some(&(_, context)) = retained.iter().find(|it| it.0 == ordinal) {
            return Ok(context);
        }
        call!(api, cuInit(0))?;
        let device = api.device(ordinal)?;
        call!(api, cuDevicePrimaryCtxRetain(&mut context, device))?;
        retained.push((ordinal, context));
        Ok(context)
    }
}

impl Driver for Cuda {
    fn vendor(&self) -> &'static Vendor {
        &VENDOR
    }

    fn memory_at(&self, address: Address) -> Result<Memory> {
        let wanted = [
            ATTRIBUTE_MEMORY_TYPE,
            ATTRIBUTE_IS_MANAGED,
            ATTRIBUTE_CONTEXT,
            ATTRIBUTE_DEVICE_ORDINAL,
            ATTRIBUTE_BUFFER_ID,
            ATTRIBUTE_RANGE_START,
            ATTRIBUTE_RANGE_SIZE,
            ATTRIBUTE_IS_LEGACY_IPC_CAPABLE,
            ATTRIBUTE_SYNC_MEMOPS,
        ];
        let [kind, managed, context, ordinal, id, start, len, exportable, synchronous] =
            match self.api.attributes(wanted, address) {
                Ok(values) => values,
                Err(NOT_INITIALIZED | STUB_LIBRARY | NO_DEVICE) => return Ok(Memory::Host),
                Err(DEINITIALIZED | INVALID_VALUE | INVALID_CONTEXT) => return Ok(Memory::Unknown),
                // A driver that has failed must not stop the calls on host memory, which may report that.
                Err(_) if crate::readable::is_readable(address) => return Ok(Memory::Host),
                Err(status) => {
                    return self.api.check("cuPointerGetAttributes", status).map(|()| Memory::Host);
                }
            };
        if kind != MEMORY_TYPE_DEVICE && managed == 0 {
            return Ok(if kind == 0 { Memory::Unknown } else { Memory::Host });
        }
        let (ordinal, is_open_ended) = (ordinal as u32, context == 0);
        let context = if context == 0 { self.context_on(ordinal)? } else { context as Handle };
        if synchronous == 0 && !is_open_ended {
            // `cudaMemcpy` may otherwise return before its bytes are on the device, where weft's streams would miss them.
            let on = ptr::from_ref::<c_uint>(&1).cast();
            let set = || call!(self.api, cuPointerSetAttribute(on, ATTRIBUTE_SYNC_MEMOPS, address));
            _ = self.api.within(context, set);
        }
        Ok(Memory::Device(Allocation {
            device: self.device_of(context, ordinal)?,
            addresses: start as usize..(start + len) as usize,
            id,
            is_open_ended,
            is_exportable: exportable != 0 && managed == 0,
            is_managed: managed != 0,
        }))
    }

    fn gpus(&self) -> Result<Vec<Gpu>> {
        let (api, mut count) = (self.api, 0);
        // SAFETY: it takes no memory.
        match unsafe { (api.cuInit)(0) } {
            NO_DEVICE => return Ok(Vec::new()),
            status => api.check("cuInit", status)?,
        }
        call!(api, cuDeviceGetCount(&mut count))?;
        let describe = |ordinal| {
            let (device, [mut name, mut address]) = (api.device(ordinal)?, [[0_u8; 256]; 2]);
            call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(api, cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 255, device))?;
            let [name, address] = [name, address].map(|text| {
                let text = CStr::from_bytes_until_nul(&text).expect("its last byte is zero");
                text.to_string_lossy().into_owned()
            });
            Ok(Gpu { name, pci_address: address.to_ascii_lowercase() })
        };
        (0..count as u32).map(describe).collect()
    }

    fn has_default_context(&self) -> bool {
        let (api, mut is_active) = (self.api, 0);
        let ask = |device| call!(api, cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active));
        api.device(0).and_then(ask).is_ok() && is_active != 0
    }

    fn allocate(&self, ordinal: u32, bytes: usize) -> Result<Address> {
        let mut address = 0;
        let allocate = || call!(self.api, cuMemAlloc_v2(&mut address, bytes));
        self.api.within(self.retain(ordinal)?, allocate).map(|()| address)
    }

    unsafe fn free(&self, ordinal: u32, address: Address) {
        let free = || call!(self.api, cuMemFree_v2(address));
        _ = self.retain(ordinal).and_then(|context| self.api.within(context, free));
    }
}

/// Its streams and events end with the context. The program may destroy that at any time, so weft never destroys them.
struct CudaContext {
    api: &'static Api,
    context: Handle,
    id: u64,
    /// One for each [`Lane`]. They do not wait for the program's kernels.
    streams: [OnceLock<Handle>; 2],
    /// Those that are not in use.
    events: Mutex<Vec<Handle>>,
}

impl CudaContext {
    /// Fails if the context has been destroyed or reset since, as many programs do before `MPI_Finalize`.
    fn require_alive(&self) -> Result<()> {
        let mut id = 0;
        match call!(self.api, cuCtxGetId(self.context, &mut id)) {
            Ok(()) if id == self.id => Ok(()),
            _ => Err(error!(
                Buffer,
                "the buffer's CUDA context has been destroyed: complete all requests before a reset"
            )),
        }
    }

    fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.require_alive().and_then(|()| self.api.within(self.context, work))
    }

    /// Whether the driver still has the mapping at `start`. If not, the context is gone, and its handle may dangle.
    fn has_mapping(&self, start: Address) -> bool {
        self.api.attributes([ATTRIBUTE_MEMORY_TYPE], start).is_ok_and(|[kind]| kind != 0)
    }

    fn stream(&self, lane: Lane) -> Result<Handle> {
        let (slot, mut stream) = (&self.streams[lane as usize], 0);
        if slot.get().is_none() {
            call!(self.api, cuStreamCreate(&mut stream, STREAM_NON_BLOCKING))?;
        }
        Ok(*slot.get_or_init(|| stream))
    }

    /// The caller vouches for the memory.
    fn enqueue(&self, rows: Rows, stream: Handle) -> Result<()> {
        let Rows { from, to, len, count } = rows;
        // Two blocks may be evenly spaced by chance, and lie in different kinds of memory.
        if count > 2 && from.1.min(to.1) >= len as isize {
            let [from, to] = [from, to].map(|(device, pitch)| Copy2dEnd {
                memory_type: MEMORY_TYPE_UNIFIED,
                device,
                pitch: pitch as usize,
                ..Copy2dEnd::default()
            });
            let copy = Copy2d { from, to, width_bytes: len, height: count };
            // SAFETY: the caller vouches for the memory.
            match unsafe { (self.api.cuMemcpy2DAsync_v2)(&copy, stream) } {
                // The pitch is above the GPU's limit, or the rows lie in several allocations.
                INVALID_VALUE => {}
                status => return self.api.check("cuMemcpy2DAsync", status),
            }
        }
        rows.each().try_for_each(|[from, to]| call!(self.api, cuMemcpyAsync(to, from, len, stream)))
    }

    fn record(&self, stream: Handle) -> Result<Handle> {
        let mut event = self.events.lock().pop().unwrap_or(0);
        if event == 0 {
            call!(self.api, cuEventCreate(&mut event, EVENT_DISABLE_TIMING))?;
        }
        call!(self.api, cuEventRecord(event, stream)).map(|()| event)
    }
}

impl Context for Arc<CudaContext> {
    unsafe fn start(&self, lane: Lane, rows: &[Rows]) -> Result<Box<dyn Copying>> {
        let event = self.within(|| {
            let stream = self.stream(lane)?;
            let enqueued = rows.iter().try_for_each(|&rows| self.enqueue(rows, stream));
            let recorded = enqueued.and_then(|()| self.record(stream));
            recorded.inspect_err(|_| _ = call!(self.api, cuStreamSynchronize(stream)))
        })?;
        Ok(Box::new(Event { context: Arc::clone(self), event }))
    }

    fn make_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.within(|| {
            work();
            Ok(())
        })
    }

    unsafe fn pin(&self, memory: *mut [u8]) -> bool {
        let (start, len) = (memory.cast(), memory.len());
        self.within(|| call!(self.api, cuMemHostRegister_v2(start, len, HOST_REGISTER_PORTABLE)))
            .inspect_err(|error| weft_log::info!("{len} bytes are not pinned: {error}"))
            .is_ok()
    }

    unsafe fn unpin(&self, start: *mut u8) {
        if self.has_mapping(start.addr()) {
            _ = self.within(|| call!(self.api, cuMemHostUnregister(start)));
        }
    }

    fn allocation_id(&self, address: Address) -> Option<u64> {
        let [kind, id] =
            self.api.attributes([ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_BUFFER_ID], address).ok()?;
        (kind == MEMORY_TYPE_DEVICE).then_some(id)
    }

    fn export(&self, start: Address) -> Result<Vec<u8>> {
        let mut handle = IpcHandle([0; _]);
        self.within(|| call!(self.api, cuIpcGetMemHandle(&mut handle, start)))?;
        Ok(handle.0.into())
    }

    fn import(&self, handle: &[u8]) -> Result<Address> {
        let handle = handle.try_into().map_err(|_| error!(Other, "the handle is not CUDA's"))?;
        let (handle, flags, mut start) = (IpcHandle(handle), IPC_LAZY_ENABLE_PEER_ACCESS, 0);
        self.within(|| call!(self.api, cuIpcOpenMemHandle_v2(&mut start, handle, flags)))?;
        Ok(start)
    }

    unsafe fn close(&self, start: Address) {
        if self.has_mapping(start) {
            _ = self.within(|| call!(self.api, cuIpcCloseMemHandle(start)));
        }
    }
}

struct Event {
    context: Arc<CudaContext>,
    event: Handle,
}

impl Copying for Event {
    fn poll(&mut self) -> Option<Result<()>> {
        let api = self.context.api;
        // SAFETY: the event lasts as long as its context.
        match self.context.within(|| Ok(unsafe { (api.cuEventQuery)(self.event) })) {
            Ok(NOT_READY) => None,
            status => Some(status.and_then(|status| api.check("cuEventQuery", status))),
        }
    }

    fn wait(&mut self) -> Result<()> {
        self.context.within(|| call!(self.context.api, cuEventSynchronize(self.event)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.events.lock().push(self.event);
    }
}
