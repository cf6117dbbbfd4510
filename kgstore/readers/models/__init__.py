"""Read process models in several notations into the records of `process_model`, and write them as BPMN."""
