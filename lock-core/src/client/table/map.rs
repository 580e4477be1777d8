use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

/// Its order is the same in every run, so that a simulation replays.
pub(super) type Map<K, V> = HashMap<K, V, BuildHasherDefault<DefaultHasher>>;
