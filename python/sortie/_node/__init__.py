"""What runs on a node. It travels with each job, so nodes need not have sortie.

The script loads these modules as `sortie._node`, and a runner as `_sortie`.
"""
