"""The paper's diagnosis of a transformer's attention."""
