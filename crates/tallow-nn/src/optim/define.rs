//! The public face that every optimizer has.

/// Defines an optimizer and its settings, each as `name: type = default, allowed range`.
/// The settings then implement [`Rule`](super::state::Rule).
macro_rules! optimizer {
    (
        $(#[$doc:meta])*
        $name:ident($rule:ident) {
            $($(#[$setting_doc:meta])* $setting:ident: $type:ty = $default:expr, $range:expr;)*
        }
    ) => {
        $(#[$doc])*
        #[derive(tallow_core::Tree, Clone, Debug)]
        #[must_use]
        pub struct $name(super::state::State<$rule>);

        #[derive(Clone, Debug, PartialEq)]
        struct $rule {
            $($setting: $type,)*
        }

        impl Default for $rule {
            fn default() -> Self {
                Self { $($setting: $default,)* }
            }
        }

        impl $name {
            /// An optimizer for the float weights of `model` that aren't frozen. The rate is a number, a
            /// tensor or a [`Schedule`](super::Schedule). Half-precision weights get an `f32` master copy.
            pub fn new(learning_rate: impl Into<super::Schedule>, model: &(impl tallow_core::Tree + ?Sized)) -> Self {
                Self(super::state::State::new(learning_rate.into(), model))
            }

            $(
                $(#[$setting_doc])*
                #[doc = concat!("\n\nThe default is `", stringify!($default), "`.")]
                pub fn $setting(mut self, $setting: $type) -> Self {
                    if !std::ops::RangeBounds::<$type>::contains(&$range, &$setting) {
                        let (name, setting) = (stringify!($name), stringify!($setting));
                        let message = format!("{name}: {setting} is {}, outside {:?}", $setting, $range);
                        self.0.steps = super::invalid(message);
                    }
                    Self(self.0.with(|rule| rule.$setting = $setting))
                }
            )*

            /// Keeps each weight's state on just one rank of `group`, which computes its step and sends the result.
            ///
            /// All ranks must then call `update`, with the same gradients. Checkpoints hold the whole state.
            pub fn sharded(self, group: &tallow_core::Group) -> Self {
                Self(self.0.sharded(group))
            }

            /// How many steps have been taken, as an `i64` scalar.
            pub fn steps(&self) -> &Tensor {
                &self.0.steps
            }

            /// The learning rate of the next step.
            pub fn learning_rate(&self) -> Tensor {
                self.0.learning_rate.at(&self.0.steps)
            }

            /// Replaces the learning rate or its schedule, and keeps all other state.
            pub fn set_learning_rate(&mut self, learning_rate: impl Into<super::Schedule>) {
                self.0.learning_rate = learning_rate.into();
            }

            /// Takes one step. This is [`Optimizer::update`](super::Optimizer::update), without the import.
            #[must_use = "the new model and optimizer are the result"]
            pub fn update<M: tallow_core::Tree>(self, model: M, gradients: &M) -> (M, Self) {
                let (model, state) = self.0.update(model, gradients);
                (model, Self(state))
            }
        }

        impl super::Optimizer for $name {
            fn update<M: tallow_core::Tree + Clone>(self, model: M, gradients: &M) -> (M, Self) {
                $name::update(self, model, gradients)
            }
        }
    };
}

pub(super) use optimizer;
