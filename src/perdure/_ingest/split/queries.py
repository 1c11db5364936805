"""What each language needs besides the definitions in its grammar's own tag query.

| Capture | Marks |
|---|---|
| `@definition.KIND`, `@name` | A definition and its name, as in a tag query |
| `@owner` | The type that a definition belongs to, where it is not written inside that type |
| `@definition.extension` | A block that adds members to a type that is defined elsewhere |
| `@use`, `@member` | A name; one that always follows a qualifier |
| `@local`, `@scope` | A variable or parameter, and the nodes that limit where it hides other names |
| `@ignore` | A name that is no use, such as that of a keyword argument |
| `@import` | An import statement |
"""

_JAVASCRIPT = """
[(identifier) (shorthand_property_identifier)] @use
(member_expression property: (_) @member)
(method_definition name: (private_property_identifier) @name) @definition.method
(pair key: (property_identifier) @name value: [(arrow_function) (function_expression)]) @definition.method
(assignment_expression left: (member_expression property: (_) @name)
    right: [(arrow_function) (function_expression)]) @definition.method
(program (lexical_declaration (variable_declarator name: (identifier) @name) @definition.constant))
(export_statement (lexical_declaration (variable_declarator name: (identifier) @name) @definition.constant))
[(statement_block) (arrow_function) (function_expression) (function_declaration) (method_definition)
    (for_in_statement) (for_statement) (catch_clause)] @scope
(variable_declarator name: (identifier) @local)
(arrow_function parameter: (identifier) @local)
(for_in_statement left: (identifier) @local)
(catch_clause parameter: (identifier) @local)
(array_pattern (identifier) @local)
(rest_pattern (identifier) @local)
(shorthand_property_identifier_pattern) @local
(import_statement) @import
(export_statement source: (_)) @import
((variable_declarator value: (call_expression function: (identifier) @_f)) @import (#eq? @_f "require"))
"""
_TYPESCRIPT = f"""{_JAVASCRIPT}
(type_identifier) @use
(type_alias_declaration name: (_) @name) @definition.type
(enum_declaration name: (_) @name) @definition.enum
(internal_module name: (identifier) @name) @definition.module
(public_field_definition name: (_) @name value: [(arrow_function) (function_expression)]) @definition.method
(required_parameter pattern: (identifier) @local)
(optional_parameter pattern: (identifier) @local)
(type_parameter name: (_) @local)
[(function_signature) (method_signature) (function_type) (call_signature)] @scope
"""
_C = """
[(identifier) (type_identifier)] @use
(field_expression field: (field_identifier) @member)
(preproc_function_def name: (_) @name) @definition.macro
(preproc_def name: (_) @name) @definition.macro
(enumerator name: (_) @name) @definition.constant
(union_specifier name: (type_identifier) @name body: (_)) @definition.class
[(function_definition) (compound_statement)] @scope
(parameter_declaration declarator: (identifier) @local)
(init_declarator declarator: (identifier) @local)
(declaration declarator: (identifier) @local)
(pointer_declarator declarator: (identifier) @local)
(preproc_include) @import
"""

QUERIES = {
    "python": """
        (identifier) @use
        (type_alias_statement . (type (identifier) @name)) @definition.type
        [(function_definition) (lambda) (list_comprehension) (set_comprehension) (dictionary_comprehension)
            (generator_expression)] @scope
        (parameters (identifier) @local)
        (lambda_parameters (identifier) @local)
        (default_parameter name: (identifier) @local)
        (typed_parameter (identifier) @local)
        (typed_default_parameter name: (identifier) @local)
        (list_splat_pattern (identifier) @local)
        (dictionary_splat_pattern (identifier) @local)
        (assignment left: (identifier) @local)
        (for_statement left: (identifier) @local)
        (for_in_clause left: (identifier) @local)
        (named_expression name: (identifier) @local)
        (pattern_list (identifier) @local)
        (tuple_pattern (identifier) @local)
        (as_pattern_target (identifier) @local)
        (keyword_argument name: (identifier) @ignore)
        [(import_statement) (import_from_statement)] @import""",
    "javascript": f"""{_JAVASCRIPT}
        (formal_parameters (identifier) @local)
        (assignment_pattern left: (identifier) @local)
        (field_definition property: (_) @name value: [(arrow_function) (function_expression)])
            @definition.method""",
    "typescript": _TYPESCRIPT,
    "tsx": _TYPESCRIPT,
    "go": """
        [(identifier) (type_identifier)] @use
        (selector_expression field: (_) @member)
        (method_declaration receiver: (parameter_list (parameter_declaration type: (_) @owner))
            name: (_) @name) @definition.method
        (method_elem name: (_) @name) @definition.method
        (type_alias name: (_) @name) @definition.type
        (source_file (const_declaration (const_spec (identifier) @name) @definition.constant))
        (source_file (var_declaration (var_spec name: (identifier) @name) @definition.variable))
        (source_file (var_declaration (var_spec_list
            (var_spec name: (identifier) @name) @definition.variable)))
        [(function_declaration) (method_declaration) (func_literal) (function_type) (method_elem) (block)
            (if_statement) (for_statement)] @scope
        (parameter_declaration name: (identifier) @local)
        (variadic_parameter_declaration name: (identifier) @local)
        (short_var_declaration left: (expression_list (identifier) @local))
        (range_clause left: (expression_list (identifier) @local))
        (var_spec name: (identifier) @local)
        (keyed_element . (literal_element (identifier) @ignore))
        (import_spec) @import""",
    "rust": """
        [(identifier) (type_identifier)] @use
        (field_expression field: (field_identifier) @member)
        (function_signature_item name: (_) @name) @definition.method
        (const_item name: (_) @name) @definition.constant
        (static_item name: (_) @name) @definition.constant
        (enum_variant name: (_) @name) @definition.constant
        (impl_item type: (_) @name) @definition.extension
        [(function_item) (function_signature_item) (closure_expression) (block) (for_expression)] @scope
        (parameter pattern: (identifier) @local)
        (let_declaration pattern: (identifier) @local)
        (for_expression pattern: (identifier) @local)
        (closure_parameters (identifier) @local)
        (use_declaration) @import""",
    "java": """
        [(identifier) (type_identifier)] @use
        (constructor_declaration name: (_) @name) @definition.constructor
        (enum_declaration name: (_) @name) @definition.enum
        (record_declaration name: (_) @name) @definition.class
        (annotation_type_declaration name: (_) @name) @definition.interface
        (annotation_type_element_declaration name: (_) @name) @definition.method
        (enum_constant name: (_) @name) @definition.constant
        (field_declaration (variable_declarator name: (_) @name) @definition.field)
        [(method_declaration) (constructor_declaration) (lambda_expression) (block) (enhanced_for_statement)
            (catch_clause)] @scope
        (formal_parameter name: (_) @local)
        (catch_formal_parameter name: (_) @local)
        (local_variable_declaration (variable_declarator name: (_) @local))
        (enhanced_for_statement name: (_) @local)
        (lambda_expression parameters: (identifier) @local)
        (inferred_parameters (identifier) @local)
        [(import_declaration) (package_declaration)] @import""",
    "c": _C,
    "cpp": f"""{_C}
        (namespace_identifier) @use
        (function_declarator declarator: (qualified_identifier) @name) @definition.method
        (alias_declaration name: (_) @name) @definition.type
        (reference_declarator (identifier) @local)
        (using_declaration) @import""",
    "c_sharp": """
        (identifier) @use
        (constructor_declaration name: (_) @name) @definition.constructor
        (struct_declaration name: (_) @name) @definition.class
        (record_declaration name: (_) @name) @definition.class
        (enum_declaration name: (_) @name) @definition.enum
        (delegate_declaration name: (_) @name) @definition.type
        (property_declaration name: (_) @name) @definition.property
        (local_function_statement name: (_) @name) @definition.function
        [(method_declaration) (constructor_declaration) (lambda_expression) (block)] @scope
        (parameter name: (_) @local)
        (variable_declarator name: (_) @local)
        (using_directive) @import""",
    "ruby": """
        [(identifier) (constant)] @use
        (assignment left: (constant) @name) @definition.constant
        [(method) (singleton_method) (block) (do_block)] @scope
        (method_parameters (identifier) @local)
        (block_parameters (identifier) @local)
        (optional_parameter name: (_) @local)
        (keyword_parameter name: (_) @local)
        (assignment left: (identifier) @local)
        ((call method: (identifier) @_f) @import (#any-of? @_f "require" "require_relative"))""",
    "bash": """
        (function_definition name: (_) @name) @definition.function
        (command_name (word) @use)""",
    "php": """
        (name) @use
        (variable_name (name) @ignore)
        (enum_declaration name: (_) @name) @definition.enum
        (const_element . (name) @name) @definition.constant
        (namespace_use_declaration) @import""",
    "kotlin": """
        (identifier) @use
        (class_declaration name: (_) @name) @definition.class
        (object_declaration name: (_) @name) @definition.object
        (function_declaration name: (_) @name) @definition.function
        (type_alias type: (identifier) @name) @definition.type
        (property_declaration (variable_declaration . (identifier) @name)) @definition.property
        [(function_declaration) (lambda_literal) (block)] @scope
        (parameter . (identifier) @local)
        (class_parameter (identifier) @ignore)
        (variable_declaration . (identifier) @local)
        [(import) (package_header)] @import""",
    "swift": """
        [(simple_identifier) (type_identifier)] @use
        (class_declaration name: (user_type) @name) @definition.extension
        (protocol_function_declaration name: (simple_identifier) @name) @definition.method
        (init_declaration "init" @name) @definition.constructor
        (typealias_declaration "typealias" . (type_identifier) @name) @definition.type
        (enum_entry name: (simple_identifier) @name) @definition.constant
        [(function_declaration) (init_declaration) (lambda_literal) (statements)] @scope
        (parameter (simple_identifier) @local)
        (pattern bound_identifier: (simple_identifier) @local)
        (value_argument_label (simple_identifier) @ignore)
        (import_declaration) @import""",
    "scala": """
        [(identifier) (type_identifier)] @use
        (function_declaration name: (identifier) @name) @definition.function
        [(function_definition) (function_declaration) (lambda_expression) (block)] @scope
        (parameter name: (_) @local)
        (val_definition pattern: (identifier) @local)
        (var_definition pattern: (identifier) @local)
        (import_declaration) @import""",
    "lua": """
        (identifier) @use
        (function_declaration name: [(dot_index_expression) (method_index_expression)] @name)
            @definition.method
        [(function_declaration) (function_definition)] @scope
        (parameters (identifier) @local)
        (variable_declaration (assignment_statement (variable_list (identifier) @local)))
        (field name: (identifier) @ignore)
        ((assignment_statement (expression_list (function_call name: (identifier) @_f))) @import
            (#eq? @_f "require"))""",
    "elixir": """
        (alias) @use
        (call target: (identifier) @use)
        (dot right: (identifier) @use)
        (binary_operator operator: "|>" right: (identifier) @use)
        (unary_operator operator: "&" operand: (binary_operator left: (identifier) @use operator: "/"))
        (unary_operator operator: "@" operand: (call (arguments (binary_operator
            left: (call target: (identifier) @ignore) operator: "::"))))
        ((call target: (identifier) @_f) @import (#any-of? @_f "alias" "import" "require" "use"))""",
    "zig": """
        (identifier) @use
        (function_declaration name: (_) @name) @definition.function
        (variable_declaration (identifier) @name
            [(struct_declaration) (enum_declaration) (union_declaration)]) @definition.type
        [(function_declaration) (block)] @scope
        (parameter name: (_) @local)
        (variable_declaration ["const" "var"] . (identifier) @local)
        (container_field name: (identifier) @ignore)""",
}

# The packages whose tag queries a language uses, where that is not just its own.
TAG_PACKAGES = {
    "typescript": ("javascript", "typescript"),
    "tsx": ("javascript", "typescript"),
    "c_sharp": ("c-sharp",),
    **dict.fromkeys(("bash", "kotlin", "zig"), ()),  # These have none.
}
