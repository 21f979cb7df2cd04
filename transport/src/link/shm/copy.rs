//! Copies into and out of memory that another core uses.

#[cfg(not(target_arch = "x86_64"))]
pub use self::plain::{fetch, stream};
#[cfg(target_arch = "x86_64")]
pub use self::x86::{fetch, stream};

#[cfg(not(target_arch = "x86_64"))]
mod plain {
    pub use self::fetch as stream;

    /// Copies bytes that are not in this core's caches.
    #[inline]
    pub fn fetch(to: &mut [u8], from: &[u8]) {
        to.copy_from_slice(from);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        __m256i, _mm_sfence, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_stream_si256,
    };

    type Lane = [u8; size_of::<__m256i>()];

    /// From about this size `memcpy` uses `rep movsb`, which on AMD's processors reads another
    /// core's lines at half the speed of a loop, unless both sides are aligned.
    const FETCH_FROM: usize = 2048;

    /// Copies past this core's caches, so that it need not take the lines back from their reader.
    #[inline]
    pub fn stream(to: &mut [u8], from: &[u8]) {
        if is_x86_feature_detected!("avx") {
            // SAFETY: the processor has AVX.
            unsafe { stream_avx(to, from) }
        } else {
            to.copy_from_slice(from);
        }
    }

    /// Copies bytes that are not in this core's caches.
    #[inline]
    pub fn fetch(to: &mut [u8], from: &[u8]) {
        if from.len() >= FETCH_FROM && is_x86_feature_detected!("avx") {
            // SAFETY: the processor has AVX.
            unsafe { fetch_avx(to, from) }
        } else {
            to.copy_from_slice(from);
        }
    }

    #[target_feature(enable = "avx")]
    fn stream_avx(to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        // SAFETY: any bytes are a vector, and any vector is bytes.
        let (head, vectors, tail) = unsafe { to.align_to_mut::<__m256i>() };
        let (first, rest) = from.split_at(head.len());
        let (middle, last) = rest.split_at(size_of_val(vectors));
        head.copy_from_slice(first);
        tail.copy_from_slice(last);
        for (vector, lane) in vectors.iter_mut().zip(middle.as_chunks().0) {
            // SAFETY: `vector` is aligned, and nothing touches it before the fence.
            unsafe { _mm256_stream_si256(vector, load(lane)) }
        }
        // Streaming stores are not ordered before the store that publishes them.
        // SAFETY: every processor with AVX has the instruction.
        #[allow(unused_unsafe, reason = "our oldest Rust takes the fence for unsafe")]
        unsafe {
            _mm_sfence();
        }
    }

    /// Reads four quarters side by side, so that the prefetcher runs ahead in four pages at once.
    #[target_feature(enable = "avx")]
    fn fetch_avx(to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let (to_lanes, from_lanes) = (to.as_chunks_mut().0, from.as_chunks().0);
        let quarter = from_lanes.len() / 8 * 2;
        for line in (0..quarter).step_by(2) {
            for at in [0, 1, 2, 3].map(|part| part * quarter + line) {
                let pair = [load(&from_lanes[at]), load(&from_lanes[at + 1])];
                store(&mut to_lanes[at], pair[0]);
                store(&mut to_lanes[at + 1], pair[1]);
            }
        }
        let done = 4 * quarter * size_of::<Lane>();
        to[done..].copy_from_slice(&from[done..]);
    }

    #[inline]
    #[target_feature(enable = "avx")]
    fn load(lane: &Lane) -> __m256i {
        // SAFETY: a lane is as long as a vector.
        unsafe { _mm256_loadu_si256(lane.as_ptr().cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx")]
    fn store(lane: &mut Lane, vector: __m256i) {
        // SAFETY: a lane is as long as a vector.
        unsafe { _mm256_storeu_si256(lane.as_mut_ptr().cast(), vector) }
    }
}
