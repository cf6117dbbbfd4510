"""Build diagrams in Signavio's JSON format."""

import json


def build_shape(shape_id, stencil, name, *outgoing, x=0, children=()):
    """Return a 100 x 80 shape at `x`, linked to the shapes with the ids in `outgoing`."""
    return {
        "resourceId": shape_id,
        "properties": {"name": name},
        "stencil": {"id": stencil},
        "childShapes": list(children),
        "outgoing": [{"resourceId": target_id} for target_id in outgoing],
        "bounds": {"upperLeft": {"x": x, "y": 0}, "lowerRight": {"x": x + 100, "y": 80}},
    }


def build_diagram(*shapes, stencil_set="bpmn2.0"):
    """Return a diagram of `shapes` as JSON text."""
    return json.dumps(
        {"childShapes": shapes, "stencilset": {"namespace": f"http://b3mn.org/stencilset/{stencil_set}#"}}
    )


def build_task_sequence(*names):
    """Return a BPMN diagram in which tasks with `names` follow one another."""
    steps = [build_shape(f"t{index}", "Task", name, f"f{index}") for index, name in enumerate(names)]
    return build_diagram(
        *steps, *(build_shape(f"f{index}", "SequenceFlow", "", f"t{index + 1}") for index in range(len(names) - 1))
    )
