//! Compiles and runs the Rust code in the README and the docs.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../docs/tower.md")]
mod tower {}

#[cfg(doctest)]
#[doc = include_str!("../docs/batching.md")]
mod batching {}

#[cfg(doctest)]
#[doc = include_str!("../docs/recipes.md")]
mod recipes {}

#[cfg(doctest)]
#[doc = include_str!("../docs/stores/objects.md")]
mod objects {}

#[cfg(doctest)]
#[doc = include_str!("../docs/stores/redis.md")]
mod redis {}

#[cfg(all(doctest, feature = "etcd"))]
#[doc = include_str!("../docs/stores/etcd.md")]
mod etcd {}
