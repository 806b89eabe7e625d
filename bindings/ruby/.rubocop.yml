AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false
  Exclude: [workspace/**/*]

Style/StringLiterals:
  EnforcedStyle: double_quotes
Style/StringLiteralsInInterpolation:
  EnforcedStyle: double_quotes
Style/HashSyntax:
  EnforcedShorthandSyntax: either
Naming/BlockForwarding:
  Enabled: false

# Options are keywords, of which a layer may have many.
Metrics/ParameterLists:
  CountKeywordArgs: false
  Max: 6
Metrics/AbcSize:
  Max: 26
  Exclude: [test/**/*]
Metrics/MethodLength:
  Max: 12
  Exclude: [test/**/*]
Metrics/ClassLength:
  Max: 130
  Exclude: [test/**/*]
Metrics/CyclomaticComplexity:
  Max: 10
Metrics/PerceivedComplexity:
  Max: 10

Naming/MethodParameterName:
  AllowedNames: [at, id, lr, x]

# Quantized types are named as in GGML: q8_0.
Naming/VariableNumber:
  CheckSymbols: false

# red-candle chose these names.
Naming/AccessorMethodName:
  Exclude: [lib/tallow/candle/*]
Naming/PredicateName:
  Exclude: [lib/tallow/candle/*]
