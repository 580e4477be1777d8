//! Which range of keys to read next.
//!
//! Whatever its limit, a read has etcd walk its index to the end of the range. So after the first
//! page each range is cut to about the width of the page before, and widened if it comes up short.

pub(super) struct Window {
    pub from: Vec<u8>,
    pub until: Vec<u8>,
    /// The length of the prefix that is being read.
    root: usize,
    /// `until` is `from`, cut off after this byte and raised there by `width`.
    depth: usize,
    width: u8,
}

impl Window {
    pub fn over(prefix: &[u8]) -> Self {
        // No key contains this byte.
        let (until, root) = ([prefix, &[0xff]].concat(), prefix.len());
        Self { from: prefix.to_vec(), until, root, depth: root, width: u8::MAX }
    }

    /// Moves past a page that was cut off by its limit.
    pub fn pass_page(&mut self, first: &[u8], last: &[u8]) {
        self.from = [last, &[0]].concat();
        self.depth = first.iter().zip(last).take_while(|(one, other)| one == other).count();
        let byte = |key: &[u8]| key.get(self.depth).copied().unwrap_or(0);
        self.width = byte(last).saturating_sub(byte(first)).saturating_add(1);
        self.place_end();
    }

    /// Moves past the whole range. Returns whether any of the prefix is left.
    pub fn pass_range(&mut self) -> bool {
        if self.until.get(self.root) == Some(&0xff) {
            return false;
        }
        self.from = std::mem::take(&mut self.until);
        self.width = self.width.saturating_mul(2);
        self.place_end();
        true
    }

    fn place_end(&mut self) {
        let byte = loop {
            match self.from.get(self.depth).and_then(|byte| byte.checked_add(self.width)) {
                Some(byte) if self.depth >= self.root => break byte,
                None if self.depth > self.root => (self.depth, self.width) = (self.depth - 1, 1),
                _ => {
                    self.depth = self.root;
                    break 0xff;
                }
            }
        };
        self.until = self.from.iter().copied().take(self.depth).chain([byte]).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_read_once_and_the_index_is_walked_a_few_times_over() {
        const PAGE: usize = 500;
        let shapes: [fn(u64) -> String; 5] = [
            |id| format!("item/{id}"),
            |id| format!("{:016x}", id.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            |id| format!("{}/{id:09}", "é".repeat(100)),
            |id| format!("{}{id}", "a".repeat(id.trailing_zeros() as usize)),
            |id| format!("{}", char::from_u32(0x10_ffff - id as u32).unwrap()),
        ];
        for shape in shapes {
            let mut keys: Vec<_> = (0..50_000).map(|id| format!("/p/{}\0", shape(id))).collect();
            keys.extend(["/p", "/p0"].map(String::from));
            keys.sort();
            let place = |of: &[u8]| keys.partition_point(|key| key.as_bytes() < of);
            let (mut window, mut read, mut walked) = (Window::over(b"/p/"), Vec::new(), 0);
            let mut requests = 0;
            loop {
                assert!(window.from < window.until);
                let range = &keys[place(&window.from)..place(&window.until)];
                read.extend(range.iter().take(PAGE).cloned());
                (walked, requests) = (walked + range.len(), requests + 1);
                if range.len() > PAGE {
                    window.pass_page(range[0].as_bytes(), range[PAGE - 1].as_bytes());
                } else if !window.pass_range() {
                    break;
                }
            }
            assert!(read == keys[1..keys.len() - 1], "{}", shape(1));
            // Reading to the end each time would walk it 50 times.
            assert!(walked < 10 * keys.len() && requests < 2_500, "{walked} in {requests}");
        }
    }
}
