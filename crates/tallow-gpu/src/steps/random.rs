//! Random bits, the same as the processor's.

use crate::language::{Type, Value, when};
use crate::launch::Launch;
use crate::{Array, DType, Gpu, Result};

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
fn threefry(key: [Value; 2], counter: Value) -> [Value; 2] {
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let (mut a, mut b) = (key[0] + (counter >> 32).to(Type::U32), key[1] + counter.to(Type::U32));
    for step in 1..=5 {
        for rotation in if step % 2 == 1 { [13, 15, 26, 6] } else { [17, 29, 16, 24] } {
            a = a + b;
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a;
        }
        (a, b) = (a + keys[step % 3], b + keys[(step + 1) % 3] + step as u32);
    }
    [a, b]
}

impl Gpu {
    /// `[.., count]` words from `U32` keys `[.., 2]` and `I64` first counters `[..]`, two for each counter. As
    /// `F32`, each is its top 24 bits as a fraction of 1.
    pub fn random_bits(
        &'static self,
        keys: &Array,
        counters: &Array,
        count: usize,
        dtype: DType,
    ) -> Result<Array> {
        let (mut launch, result) =
            (Launch::new(self), self.array(dtype, &[&counters.shape[..], &[count]].concat())?);
        let walk = launch.walk(&counters.shape, &[&keys.strides, &counters.strides]);
        let numbers = [launch.size(count), launch.stride(keys.axis_from_end(0).1)];
        let ports = [launch.input(keys), launch.input(counters), launch.output(&result)];
        let threads = counters.count() * count.div_ceil(2);
        launch.run_each(
            "random_bits",
            threads,
            (ports, walk, numbers),
            |&(ports, ref walk, numbers), thread| {
                let ([keys, counters, out], [count, stride]) = (ports, numbers);
                let (row, pair) = thread.div_rem((count + 1) >> 1);
                let [key, counter] = walk.split(row);
                let words = threefry(
                    [keys.load(key), keys.load(key + stride)],
                    counters.load(counter) + pair.to(Type::U64),
                );
                for (word, column) in words.into_iter().zip([pair * 2, pair * 2 + 1]) {
                    let value = if out.dtype == DType::F32 {
                        (word >> 8).to(Type::F32) * 2f64.powi(-24)
                    } else {
                        word
                    };
                    when(column.lt(count), || out.store(row * count + column, value));
                }
            },
        )?;
        Ok(result)
    }
}
