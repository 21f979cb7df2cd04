//! A kernel of the user's, launched through the driver with no help from allfold.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use allfold::nccl::{DeviceTensor, Gpu, Stream};

/// Waits `delay` nanoseconds, and sets `to[i] = from[i] + value` for `count` words, with one block.
const PTX: &CStr = c"
.version 7.0
.target sm_70
.address_size 64
.visible .entry add(.param .u64 to, .param .u64 from, .param .u64 count, .param .u64 value, .param .u64 delay) {
    .reg .u64 %t, %f, %n, %v, %end, %now, %i, %at;
    .reg .u32 %word, %amount;
    .reg .pred %more;
    ld.param.u64 %t, [to];
    ld.param.u64 %f, [from];
    ld.param.u64 %n, [count];
    ld.param.u64 %v, [value];
    ld.param.u64 %end, [delay];
    cvt.u32.u64 %amount, %v;
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
WAIT:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %more, %now, %end;
    @%more bra WAIT;
    mov.u32 %word, %tid.x;
    cvt.u64.u32 %i, %word;
NEXT:
    setp.lt.u64 %more, %i, %n;
    @!%more ret;
    mad.lo.u64 %at, %i, 4, %f;
    ld.u32 %word, [%at];
    add.u32 %word, %word, %amount;
    mad.lo.u64 %at, %i, 4, %t;
    st.u32 [%at], %word;
    add.u64 %i, %i, 1024;
    bra NEXT;
}";

type Raw = *mut c_void;
type Launch = unsafe extern "C" fn(
    Raw,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    u32,
    Raw,
    *const *const u64,
    Raw,
) -> c_int;

/// It belongs to the thread that loaded it.
pub struct Kernel {
    function: Raw,
    launch: Launch,
    synchronize: unsafe extern "C" fn(Raw) -> c_int,
}

impl Kernel {
    pub fn load(gpu: &Gpu) -> Self {
        type Retain = unsafe extern "C" fn(&mut Raw, c_int) -> c_int;
        type Use = unsafe extern "C" fn(Raw) -> c_int;
        type Load = unsafe extern "C" fn(&mut Raw, *const c_char) -> c_int;
        type Find = unsafe extern "C" fn(&mut Raw, Raw, *const c_char) -> c_int;
        let [mut context, mut module, mut function] = [null_mut(); 3];
        // SAFETY: the driver is loaded for good already, and the types are those of cuda.h.
        unsafe {
            let cuda = libloading::Library::new("libcuda.so.1").unwrap();
            let retain = cuda.get::<Retain>(b"cuDevicePrimaryCtxRetain").unwrap();
            assert_eq!(retain(&mut context, gpu.ordinal() as c_int), 0);
            assert_eq!(cuda.get::<Use>(b"cuCtxSetCurrent").unwrap()(context), 0);
            assert_eq!(
                cuda.get::<Load>(b"cuModuleLoadData").unwrap()(&mut module, PTX.as_ptr()),
                0
            );
            let find = cuda.get::<Find>(b"cuModuleGetFunction").unwrap();
            assert_eq!(find(&mut function, module, c"add".as_ptr()), 0);
            let launch = *cuda.get(b"cuLaunchKernel").unwrap();
            Self { function, launch, synchronize: *cuda.get(b"cuStreamSynchronize").unwrap() }
        }
    }

    /// Enqueues `to = from + value` on words, which it does only after `delay`.
    pub fn add(
        &self,
        stream: &Stream,
        to: DeviceTensor,
        from: DeviceTensor,
        value: u32,
        delay: Duration,
    ) {
        assert_eq!((to.len(), to.dtype().size()), (from.len(), 4));
        let values = [
            to.as_raw() as u64,
            from.as_raw() as u64,
            to.len() as u64,
            value.into(),
            delay.as_nanos() as u64,
        ];
        let (parameters, stream) = (values.each_ref().map(|it| it as *const u64), stream.as_raw());
        // SAFETY: they are the kernel's parameters, and buffers wait for the GPU before they are freed.
        let status = unsafe {
            (self.launch)(
                self.function,
                1,
                1,
                1,
                1024,
                1,
                1,
                0,
                stream,
                parameters.as_ptr(),
                null_mut(),
            )
        };
        assert_eq!(status, 0);
    }

    /// Records in a CUDA graph what `calls` enqueue, and launches it.
    pub fn capture_and_launch(&self, stream: &Stream, calls: impl FnOnce()) {
        type Begin = unsafe extern "C" fn(Raw, c_int) -> c_int;
        type End = unsafe extern "C" fn(Raw, &mut Raw) -> c_int;
        type Instantiate = unsafe extern "C" fn(&mut Raw, Raw, u64) -> c_int;
        type Run = unsafe extern "C" fn(Raw, Raw) -> c_int;
        let ([mut graph, mut runnable], stream) = ([null_mut(); 2], stream.as_raw());
        // SAFETY: as in `load`.
        unsafe {
            let cuda = libloading::Library::new("libcuda.so.1").unwrap();
            assert_eq!(cuda.get::<Begin>(b"cuStreamBeginCapture_v2").unwrap()(stream, 0), 0);
            calls();
            assert_eq!(cuda.get::<End>(b"cuStreamEndCapture").unwrap()(stream, &mut graph), 0);
            let instantiate = cuda.get::<Instantiate>(b"cuGraphInstantiateWithFlags").unwrap();
            assert_eq!(instantiate(&mut runnable, graph, 0), 0);
            assert_eq!(cuda.get::<Run>(b"cuGraphLaunch").unwrap()(runnable, stream), 0);
        }
    }

    /// Blocks in the driver, as a framework would, until the stream is empty.
    pub fn block_on(&self, stream: &Stream) {
        // SAFETY: the stream exists.
        assert_eq!(unsafe { (self.synchronize)(stream.as_raw()) }, 0);
    }
}
