//! Which instruction set runs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

macro_rules! instruction_sets {
    ($($isa:ident $name:literal $(on $arch:literal)? if $is_available:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Isa {
            $($(#[cfg(target_arch = $arch)])? $isa,)*
        }

        impl Isa {
            const ALL: &[Isa] = &[$($(#[cfg(target_arch = $arch)])? Isa::$isa,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(#[cfg(target_arch = $arch)])? Isa::$isa => $name,)*
                }
            }

            fn is_available(self) -> bool {
                match self {
                    $($(#[cfg(target_arch = $arch)])? Isa::$isa => $is_available,)*
                }
            }
        }
    };
}

// From slowest to fastest. `AvxVnni` and `DotProduct` add only integer products to the sets before them.
instruction_sets! {
    Portable "portable" if true;
    Avx2 "avx2" on "x86_64" if super::Avx2::is_available();
    AvxVnni "avxvnni" on "x86_64" if super::Avx2::is_available() && is_x86_feature_detected!("avxvnni");
    Avx512 "avx512" on "x86_64" if super::Avx512::is_available();
    Neon "neon" on "aarch64" if true;
    DotProduct "dotprod" on "aarch64" if std::arch::is_aarch64_feature_detected!("dotprod");
}

#[cfg(test)]
thread_local! {
    /// Lets one test process run every instruction set.
    static FORCED: std::cell::Cell<Option<Isa>> = const { std::cell::Cell::new(None) };
}

impl Isa {
    /// Those that this processor has, from slowest to fastest.
    pub fn available() -> impl Iterator<Item = Isa> {
        Self::ALL.iter().copied().filter(|isa| isa.is_available())
    }

    #[inline]
    pub fn current() -> Isa {
        // Not a `OnceLock`, which a fork could copy while it is locked.
        static CHOSEN: AtomicUsize = AtomicUsize::new(usize::MAX);
        #[cfg(test)]
        if let Some(isa) = FORCED.get() {
            return isa;
        }
        Self::ALL.get(CHOSEN.load(Relaxed)).copied().unwrap_or_else(|| {
            let isa = Self::choose();
            CHOSEN.store(isa as usize, Relaxed);
            isa
        })
    }

    #[cold]
    fn choose() -> Isa {
        Self::requested().ok().flatten().or(Self::available().last()).unwrap_or(Isa::Portable)
    }

    /// What `TALLOW_ISA` asks for.
    pub fn requested() -> Result<Option<Isa>, String> {
        crate::setting("TALLOW_ISA").map(|name| Self::parse(&name)).transpose()
    }

    fn parse(name: &str) -> Result<Isa, String> {
        Self::available().find(|isa| isa.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = Self::available().map(Isa::name).collect();
            format!("TALLOW_ISA is {name:?}, but the choices on this processor are: {}", names.join(", "))
        })
    }

    #[cfg(test)]
    pub fn force(isa: Option<Isa>) {
        FORCED.set(isa);
    }
}

/// Evaluates an expression with `$simd` naming the current instruction set.
macro_rules! dispatch {
    ($simd:ident => $kernel:expr) => {
        match $crate::simd::Isa::current() {
            $crate::simd::Isa::Portable => {
                type $simd = $crate::simd::Portable;
                $kernel
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 | $crate::simd::Isa::AvxVnni => {
                type $simd = $crate::simd::Avx2;
                $kernel
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                type $simd = $crate::simd::Avx512;
                $kernel
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon | $crate::simd::Isa::DotProduct => {
                type $simd = $crate::simd::Neon;
                $kernel
            }
        }
    };
}
pub(crate) use dispatch;

#[cfg(test)]
mod tests {
    use super::Isa;

    #[test]
    fn a_name_is_an_available_instruction_set_or_an_error_with_the_choices() {
        for isa in Isa::available() {
            assert_eq!(Isa::parse(&isa.name().to_uppercase()), Ok(isa));
        }
        let message = Isa::parse("mmx").unwrap_err();
        assert!(message.contains("TALLOW_ISA is \"mmx\"") && message.contains("portable"), "{message}");
    }
}
