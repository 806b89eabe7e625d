//! Writing a kernel as Rust: each operation on a [`Value`] adds a statement to the kernel being traced.

use std::cell::RefCell;
use std::ops;

use super::{Binding, Cell, Expression, Form, Kernel, Math, Needs, Operator, Place, Statement, Type, Value};

#[derive(Default)]
struct Draft {
    /// The statements of the innermost open block.
    block: Vec<Statement>,
    shared: Vec<(Type, u32)>,
    needs: Needs,
    names: u32,
}

thread_local! {
    static DRAFT: RefCell<Draft> = RefCell::default();
}

/// The kernel that does what `body` describes.
pub(crate) fn trace(name: &'static str, bindings: &[Binding], words: usize, body: &dyn Fn()) -> Kernel {
    DRAFT.set(Draft::default());
    body();
    let Draft { block, shared, mut needs, .. } = DRAFT.take();
    needs.f64 |= bindings.iter().any(|binding| binding.cell == Cell::Double);
    Kernel { name, bindings: bindings.to_vec(), words, needs, shared, body: block }
}

fn emit(statement: Statement) {
    DRAFT.with_borrow_mut(|draft| draft.block.push(statement));
}

fn fresh(ty: Type) -> Value {
    DRAFT.with_borrow_mut(|draft| {
        draft.needs.f64 |= ty == Type::F64;
        draft.names += 1;
        Value { ty, form: Form::Name(draft.names) }
    })
}

fn define(ty: Type, expression: Expression) -> Value {
    let value = fresh(ty);
    emit(Statement::Let(value, expression));
    value
}

fn block(body: impl FnOnce()) -> Vec<Statement> {
    let outer = DRAFT.with_borrow_mut(|draft| std::mem::take(&mut draft.block));
    body();
    DRAFT.with_borrow_mut(|draft| std::mem::replace(&mut draft.block, outer))
}

pub(crate) fn when(condition: Value, body: impl FnOnce()) {
    emit(Statement::If(condition.expect(Type::Bool), block(body)));
}

pub(crate) fn repeat_while(condition: impl FnOnce() -> Value, body: impl FnOnce()) {
    emit(Statement::Loop(block(|| {
        emit(Statement::BreakUnless(condition().expect(Type::Bool)));
        body();
    })));
}

/// Counts from `start` in steps of `step`, while below `end`.
pub(crate) fn for_range(
    start: impl Operand,
    end: impl Operand,
    step: impl Operand,
    body: impl FnOnce(Value),
) {
    let counter = Variable::new(start.of_type(Type::U32));
    let advance = || {
        let current = counter.get();
        body(current);
        counter.set(current + step);
    };
    repeat_while(|| counter.get().lt(end), advance);
}

/// Waits for the group's other lanes, and shows their stores to shared memory.
pub(crate) fn barrier() {
    emit(Statement::Barrier);
}

/// A new array that a group's lanes share. It starts with any contents.
pub(crate) fn shared(ty: Type, length: u32) -> Place {
    DRAFT.with_borrow_mut(|draft| {
        draft.needs.shared_bytes += ty.size() * length as usize;
        draft.shared.push((ty, length));
        Place::Shared(draft.shared.len() as u32 - 1, ty)
    })
}

impl Place {
    fn ty(self) -> Type {
        match self {
            Place::Buffer(_, Cell::Long) => Type::U64,
            Place::Buffer(_, Cell::Double) => Type::F64,
            Place::Buffer(..) => Type::U32,
            Place::Shared(_, ty) => ty,
        }
    }

    pub fn load(self, index: Value) -> Value {
        define(self.ty(), Expression::Load(self, index.expect(Type::U32)))
    }

    pub fn store(self, index: Value, value: Value) {
        emit(Statement::Store {
            place: self,
            index: index.expect(Type::U32),
            value: value.expect(self.ty()),
        });
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Variable(Value);

impl Variable {
    pub fn new(initial: Value) -> Variable {
        let name = fresh(initial.ty);
        emit(Statement::Variable(name, initial));
        Variable(name)
    }

    pub fn get(self) -> Value {
        define(self.0.ty, Expression::Copy(self.0))
    }

    pub fn set(self, value: impl Operand) {
        emit(Statement::Assign(self.0, value.of_type(self.0.ty)));
    }
}

/// A value, or a number that takes the type of the value that it meets.
pub(crate) trait Operand: Copy {
    fn of_type(self, ty: Type) -> Value;
}

impl Operand for Value {
    #[track_caller]
    fn of_type(self, ty: Type) -> Value {
        self.expect(ty)
    }
}

impl Operand for u32 {
    fn of_type(self, ty: Type) -> Value {
        if ty.is_float() { ty.float(self.into()) } else { ty.integer(self.into()) }
    }
}

impl Operand for f64 {
    fn of_type(self, ty: Type) -> Value {
        ty.float(self)
    }
}

impl Type {
    /// The low bits of `number` that this type has room for.
    pub fn integer(self, number: u64) -> Value {
        assert!(matches!(self, Type::U32 | Type::U64), "{self:?} isn't an integer");
        Value { ty: self, form: Form::Literal(if self == Type::U32 { number & 0xffff_ffff } else { number }) }
    }

    pub fn float(self, number: f64) -> Value {
        assert!(self.is_float(), "{self:?} isn't a float");
        Value { ty: self, form: Form::Literal(number.to_bits()) }
    }

    pub fn zero(self) -> Value {
        0.of_type(self)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Value {
        number.of_type(Type::U32)
    }
}

impl Value {
    /// Which of the launch's groups this is.
    pub const GROUP: Value = Value { ty: Type::U32, form: Form::Group };
    /// Which of its group's lanes this is.
    pub const LANE: Value = Value { ty: Type::U32, form: Form::Lane };

    /// The launch's word at `index`, as a `U32` or an `F32`.
    pub fn parameter(index: usize, ty: Type) -> Value {
        Value { ty, form: Form::Parameter(index as u32) }
    }

    #[track_caller]
    fn expect(self, ty: Type) -> Value {
        assert_eq!(self.ty, ty, "a kernel's types don't agree");
        self
    }

    #[track_caller]
    fn compare(self, operator: Operator, other: impl Operand) -> Value {
        define(Type::Bool, Expression::Operator(operator, self, other.of_type(self.ty)))
    }

    #[track_caller]
    pub fn is(self, other: impl Operand) -> Value {
        self.compare(Operator::Eq, other)
    }

    #[track_caller]
    pub fn lt(self, other: impl Operand) -> Value {
        self.compare(Operator::Lt, other)
    }

    #[track_caller]
    pub fn le(self, other: impl Operand) -> Value {
        self.compare(Operator::Le, other)
    }

    #[track_caller]
    pub fn gt(self, other: impl Operand) -> Value {
        other.of_type(self.ty).lt(self)
    }

    pub fn is_nan(self) -> Value {
        match self.ty {
            // Compilers that assume there is no NaN leave its bits alone.
            Type::F32 => (self.reinterpret() & 0x7fff_ffff).gt(0x7f80_0000),
            _ => !self.is(self),
        }
    }

    /// `then` if this condition holds. Both are computed.
    #[track_caller]
    pub fn select(self, then: Value, otherwise: impl Operand) -> Value {
        define(then.ty, Expression::Select(self.expect(Type::Bool), then, otherwise.of_type(then.ty)))
    }

    /// With a NaN on either side, this is `other`.
    pub fn min(self, other: impl Operand) -> Value {
        self.lt(other).select(self, other)
    }

    pub fn max(self, other: impl Operand) -> Value {
        self.gt(other).select(self, other)
    }

    /// `self * factor + addend`, in one instruction where the device has that.
    #[track_caller]
    pub fn mul_add(self, factor: Value, addend: Value) -> Value {
        if !self.ty.is_float() {
            return self * factor + addend;
        }
        define(self.ty, Expression::MulAdd([self, factor.expect(self.ty), addend.expect(self.ty)]))
    }

    /// The quotient and the remainder.
    pub fn div_rem(self, divisor: impl Operand) -> (Value, Value) {
        let quotient = self / divisor;
        (quotient, self - quotient * divisor)
    }

    /// The same number as another type. A condition gives 0 or 1.
    pub fn to(self, ty: Type) -> Value {
        match self.ty {
            from if from == ty => self,
            Type::Bool => self.select(1.of_type(ty), 0),
            _ => define(ty, Expression::Convert(self)),
        }
    }

    /// The bits of an `F32`, or the `F32` with these bits.
    pub fn reinterpret(self) -> Value {
        match self.ty {
            Type::F32 => define(Type::U32, Expression::Reinterpret(self)),
            _ => define(Type::F32, Expression::Reinterpret(self.expect(Type::U32))),
        }
    }

    pub fn decode_half(self) -> Value {
        define(Type::F32, Expression::FromHalf(self.expect(Type::U32)))
    }

    pub fn encode_half(self) -> Value {
        define(Type::U32, Expression::ToHalf(self.expect(Type::F32)))
    }

    pub fn math(self, function: Math) -> Value {
        function.of(&[self])
    }
}

impl Math {
    pub(crate) fn of(self, arguments: &[Value]) -> Value {
        let ty = arguments[0].ty;
        assert!(ty.is_float() && arguments.iter().all(|argument| argument.ty == ty));
        DRAFT.with_borrow_mut(|draft| draft.needs.f64_math |= ty == Type::F64 && !self.is_basic());
        define(ty, Expression::Math(self, arguments.to_vec()))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $operator:ident),*) => {$(
        impl<T: Operand> ops::$trait<T> for Value {
            type Output = Value;

            #[track_caller]
            fn $method(self, other: T) -> Value {
                let is_shift = matches!(Operator::$operator, Operator::Shl | Operator::Shr);
                let other = other.of_type(if is_shift { Type::U32 } else { self.ty });
                define(self.ty, Expression::Operator(Operator::$operator, self, other))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Shl shl Shl, Shr shr Shr);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Not for Value {
    type Output = Value;

    fn not(self) -> Value {
        define(self.ty, Expression::Not(self))
    }
}

impl ops::Neg for Value {
    type Output = Value;

    fn neg(self) -> Value {
        if self.ty.is_float() { define(self.ty, Expression::Negate(self)) } else { self.ty.zero() - self }
    }
}
