"""The backend for any GPU: it gives tinygrad's code generator the operations in a shape that it handles well."""
