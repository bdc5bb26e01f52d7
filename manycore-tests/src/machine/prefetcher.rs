//! A core's hardware prefetcher, which notices an instruction that steps evenly through an array.

use std::ptr;

use rustc_hash::FxHashMap;

use super::access::Site;
use super::costs::PREFETCH_DEPTH;
use super::directory::LineId;

/// In lines.
const LONGEST_STRIDE: isize = 8;

#[derive(Default)]
pub(super) struct Prefetcher {
    /// The last line and the last stride of each site.
    streams: FxHashMap<usize, (LineId, isize)>,
}

impl Prefetcher {
    /// Notes an access. After two equal strides, it returns the lines that come next.
    #[inline]
    pub(super) fn predict(
        &mut self,
        site: Site,
        line: LineId,
    ) -> Option<impl Iterator<Item = LineId> + use<>> {
        let (last, last_stride) = self.streams.entry(ptr::from_ref(site).addr()).or_default();
        if *last == line {
            return None;
        }
        let is_same_array = line.allocation != 0 && line.allocation == last.allocation;
        let stride = if is_same_array { line.number as isize - last.number as isize } else { 0 };
        let is_steady = stride == *last_stride && (1..=LONGEST_STRIDE).contains(&stride.abs());
        (*last, *last_stride) = (line, stride);
        let ahead =
            move |steps| LineId { number: line.number.wrapping_add_signed(steps * stride), ..line };
        is_steady.then(|| (1..=PREFETCH_DEPTH).map(ahead))
    }
}
