//! Whether keeping grants pays.
//!
//! A kept grant that is used again saves a release, a lock and a claim. One that another process
//! asks for makes it wait until this one has heard of that. So the outcomes of late decide.

const LIMIT: i32 = 256;

/// While keeping does not pay, one grant in so many is kept, to learn when it would again.
const PROBE_EVERY: u32 = 64;

#[derive(Default)]
pub struct Keeping {
    score: i32,
    grants: u32,
}

impl Keeping {
    pub fn used_again(&mut self) {
        self.add(4);
    }

    /// It cost no one any waiting, so it never counts against keeping as such.
    pub fn left_unused(&mut self) {
        self.score -= i32::from(self.score > 0);
    }

    pub fn asked_for(&mut self) {
        self.add(-16);
    }

    pub fn had_to_wait(&mut self) {
        self.add(-4);
    }

    /// Whether to treat the next grant as if no other process had a use for its name.
    pub fn seems_private(&mut self) -> bool {
        self.grants = self.grants.wrapping_add(1);
        self.score >= 0 || self.grants.is_multiple_of(PROBE_EVERY)
    }

    /// Whether so many are used again that a name need not first show that it is busy.
    pub fn pays_well(&self) -> bool {
        self.score > LIMIT / 2
    }

    fn add(&mut self, points: i32) {
        self.score = (self.score + points).clamp(-LIMIT, LIMIT);
    }
}
