//! The frame of every batch of matrix products, wherever its operands' elements come from.
//!
//! Most run a [tile](super::tile) to a group. One with very few rows or columns would leave a tile nearly empty, so
//! it is a [fold](super::fold) instead, which reads the large operand once and in order.

use std::hash::Hash;

use super::fold::{BUSY_THREADS, Fold, Line};
use super::scalar::Binary;
use super::team::Neighbours;
use super::tile::{Operand, SIDE, Tile, TileShape};
use crate::language::{LANES, Type, Value, for_range, when};
use crate::launch::{Launch, Port};
use crate::{Array, DType, Result};

/// Up to this many rows or columns, a product is a fold.
pub(super) const THIN: usize = 4;
/// The terms that a tile takes when they are cut into parts. The bounds have the reasons that a fold's have.
const TERMS_PER_TILE: (usize, usize) = (512, 16 << 10);

pub(super) trait Product: Hash + Sized {
    /// Of the kernels that tile it and that fold it.
    const NAMES: [&str; 2];

    /// What its terms are multiplied and summed in.
    fn dtype(&self) -> DType;
    fn left(&self, batch: Value, row: Value) -> Line<'_>;
    fn right(&self, batch: Value, column: Value) -> Line<'_>;
    fn store(&self, place: [Value; 3], total: Value);

    fn run(&self, mut launch: Launch, sizes: Sizes) -> Result<()> {
        let Sizes { batch, rows, columns, terms, runs_along_terms } = sizes;
        let (folded, outputs) = (Folded::new(&mut launch, self, sizes), batch * rows * columns);
        if rows.min(columns) <= THIN {
            let is_along = runs_along_terms[usize::from(rows <= columns)];
            return folded.run(
                launch,
                outputs,
                terms,
                if is_along { Neighbours::Members } else { Neighbours::Teams },
            );
        }
        let shape = sizes.tile_shape(self.dtype().held_as(), launch.gpu.limits().shared_bytes);
        let busy = BUSY_THREADS / LANES as usize;
        let [down, across] = shape.covering(rows, columns);
        let tiles = batch * down * across;
        let parts =
            (busy / tiles.max(1)).min(terms / TERMS_PER_TILE.0).max(terms.div_ceil(TERMS_PER_TILE.1)).max(1);
        let partials = (parts > 1).then(|| launch.gpu.array(self.dtype(), &[parts, outputs])).transpose()?;
        let mut first = launch.clone();
        let part_length = terms.div_ceil(parts).next_multiple_of(SIDE as usize);
        let tiled = Tiled {
            folded: &folded,
            shape,
            counts: [batch, down, across, terms, part_length].map(|size| first.size(size)),
            runs_along_terms: runs_along_terms.map(|is_along| first.flag(is_along)),
            partials: partials.as_ref().map(|partials| first.output(partials)),
        };
        first.run(Self::NAMES[0], parts * tiles, tiled, Tiled::body)?;
        partials.map_or(Ok(()), |partials| folded.finish_parts(launch, &partials))
    }

    /// Stores totals that were computed elsewhere, in row-major order.
    fn store_all(&self, mut launch: Launch, sizes: Sizes, totals: &Array) -> Result<()> {
        let partials = Array::row_major(totals.source.clone(), totals.dtype, &[1, totals.count()]);
        Folded::new(&mut launch, self, sizes).finish_parts(launch, &partials)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub terms: usize,
    /// For each operand, whether a line's terms lie closer together than its neighbours'.
    pub runs_along_terms: [bool; 2],
}

impl Sizes {
    /// A larger tile loads less for each product, but only pays if it is full and there are enough to go round.
    fn tile_shape(self, ty: Type, shared_bytes: usize) -> TileShape {
        let large = TileShape(8, 8);
        let whole =
            self.batch * (self.rows / large.rows() as usize) * (self.columns / large.columns() as usize);
        match self.rows {
            ..=32 => TileShape(1, 4),
            _ if whole >= BUSY_THREADS / LANES as usize && large.shared_bytes(ty) <= shared_bytes => large,
            _ => TileShape(4, 4),
        }
    }
}

#[derive(Hash)]
struct Folded<'a, P> {
    product: &'a P,
    rows: Value,
    columns: Value,
}

impl<'a, P: Product> Folded<'a, P> {
    fn new(launch: &mut Launch, product: &'a P, sizes: Sizes) -> Self {
        Folded { product, rows: launch.size(sizes.rows), columns: launch.size(sizes.columns) }
    }

    fn place(&self, output: Value) -> [Value; 3] {
        let (line, column) = output.div_rem(self.columns);
        let (batch, row) = line.div_rem(self.rows);
        [batch, row, column]
    }
}

impl<P: Product> Fold for Folded<'_, P> {
    const NAME: &'static str = P::NAMES[1];

    fn operator(&self) -> (Binary, DType) {
        (Binary::Add, self.product.dtype())
    }

    fn terms(&self, output: Value) -> Line<'_> {
        let [batch, row, column] = self.place(output);
        let (left, right) = (self.product.left(batch, row), self.product.right(batch, column));
        Box::new(move |term| left(term) * right(term))
    }

    fn finish(&self, output: Value, total: Value) {
        self.product.store(self.place(output), total);
    }
}

#[derive(Hash)]
struct Tiled<'a, P> {
    folded: &'a Folded<'a, P>,
    shape: TileShape,
    /// The batch, its tiles down and across, the terms, and how many of those make a part.
    counts: [Value; 5],
    runs_along_terms: [Value; 2],
    partials: Option<Port>,
}

impl<P: Product> Tiled<'_, P> {
    fn body(&self) {
        let (&Folded { product, rows, columns }, [batches, down, across, terms, part_length]) =
            (self.folded, self.counts);
        let (rest, tile_column) = Value::GROUP.div_rem(across);
        let (matrix, tile_row) = rest.div_rem(down);
        let (part, batch) = matrix.div_rem(batches);
        let (top, first_column) = (tile_row * self.shape.rows(), tile_column * self.shape.columns());

        // Lines past the edge repeat the last, and their totals aren't stored.
        let left = |row| product.left(batch, (top + row).min(rows - 1));
        let right = |column| product.right(batch, (first_column + column).min(columns - 1));
        let tile = Tile::new(self.shape, product.dtype().held_as());
        let (totals, start) = (tile.zeros(), part * part_length);
        let operands = [
            Operand { line: &left, runs_along_lines: self.runs_along_terms[0] },
            Operand { line: &right, runs_along_lines: self.runs_along_terms[1] },
        ];
        tile.accumulate(&totals, [start, (start + part_length).min(terms)], operands);

        // One loop stores them all, since an epilogue written out for each would make the kernel slow to compile.
        let (far, near) = Value::LANE.div_rem(SIDE);
        let totals: Vec<_> = totals.iter().flatten().map(|total| total.get()).collect();
        for_range(0, totals.len() as u32, 1, |index| {
            let (down, across) = index.div_rem(self.shape.1);
            let (row, column) = (top + far + down * SIDE, first_column + near + across * SIDE);
            let total = chosen(&totals, index);
            when(row.lt(rows) & column.lt(columns), || match self.partials {
                Some(partials) => partials.store((matrix * rows + row) * columns + column, total),
                None => product.store([batch, row, column], total),
            });
        });
    }
}

/// `values[index]` for a power of two of them, by selects, so that they can stay in registers.
fn chosen(values: &[Value], index: Value) -> Value {
    if let [only] = *values {
        return only;
    }
    let (low, high) = values.split_at(values.len() / 2);
    (index & low.len() as u32).is(0).select(chosen(low, index), chosen(high, index))
}
