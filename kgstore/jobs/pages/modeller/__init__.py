"""The modeller, a BPMN editor that recommends task names. Its document travels with each request and is not stored."""
